//! Label and field selectors as `kubectl` writes them. They are parsed here so that a bad one fails at start, and
//! evaluated here because the answer to a write or a get does not say whether a watch would show the object.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    json::Editable,
    kind::Kind,
    names,
    object::{Object, View},
};

/// Both selectors of one watch. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    pub(crate) labels: Selector,
    pub(crate) fields: Fields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fields(Vec<Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Field {
    path: String,
    equals: bool,
    value: String,
}

impl Selection {
    pub(crate) fn parse(labels: &str, fields: &str) -> Result<Self, String> {
        Ok(Self { labels: parse_labels(labels)?, fields: Fields::parse(fields)? })
    }

    pub(crate) fn selects_all(&self) -> bool {
        self.labels.selects_all() && self.fields.0.is_empty()
    }

    pub(crate) fn selects(&self, kind: &Kind, object: &Object) -> bool {
        let view = View::new(kind, object);
        (self.labels.selects_all() || self.labels.matches(&object.metadata().labels))
            && self.fields.0.iter().all(|field| field.holds(&view))
    }

    /// Whether an object with just the labels in `body`, whose metadata has been taken apart, could be selected.
    pub(crate) fn allows_labels_of(&self, body: &Editable) -> bool {
        let labels = || BTreeMap::deserialize(body.get("metadata")?.get("labels")?.to_value()).ok();
        self.labels.selects_all() || self.labels.matches(&labels().unwrap_or_default())
    }

    /// Whether it is certain that no object is selected by both.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let mut both = self.clone();
        both.narrow(other);
        let terms: Vec<_> = both.labels.into_iter().collect();
        let is_hopeless = |key: &String| {
            let on_key = || terms.iter().filter(|term| parts(term).0 == key);
            // No label, each value that is named, and one that is not: these stand for all that an object can have.
            let values = on_key().flat_map(|term| parts(term).1).cloned().chain(["?".into()]);
            let mut cases = values.map(|value| BTreeMap::from([(key.clone(), value)])).chain([BTreeMap::new()]);
            !cases.any(|labels| on_key().all(|term| term.matches(&labels)))
        };
        let clash = |a: &Field, b: &Field| a.path == b.path && a.equals && b.equals == (a.value != b.value);
        terms.iter().any(|term| is_hopeless(parts(term).0))
            || both.fields.0.iter().any(|a| both.fields.0.iter().any(|b| clash(a, b)))
    }

    /// Selects only what `other` selects too.
    pub(crate) fn narrow(&mut self, other: &Self) {
        self.labels.extend(other.labels.clone());
        self.fields.0.extend_from_slice(&other.fields.0);
    }
}

/// The key of a term, and the values that it names.
fn parts(term: &Expression) -> (&String, Vec<&String>) {
    match term {
        Expression::In(key, values) | Expression::NotIn(key, values) => (key, values.iter().collect()),
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, vec![value]),
        Expression::Exists(key) | Expression::DoesNotExist(key) => (key, Vec::new()),
    }
}

pub(crate) fn parse_labels(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let terms = terms.filter(|_| !text.trim().is_empty()).map(parse_label_term);
    terms.collect::<Result<_, _>>().map_err(|why| format!("{text:?} is not a valid label selector: {why}"))
}

fn parse_label_term(term: &str) -> Result<Expression, String> {
    let key = |text: &str| match text.trim() {
        key if names::is_label_key(key) => Ok(key.to_owned()),
        key => Err(format!("{key:?} cannot be a label's key")),
    };
    let value = |text: &str| match text.trim() {
        value if names::is_label_value(value) => Ok(value.to_owned()),
        value => Err(format!("{value:?} cannot be a label's value")),
    };
    if let Some((head, set)) = term.split_once('(') {
        let set = set.trim_end().strip_suffix(')').ok_or("a set must end with `)`")?;
        let set = set.split(',').map(value).collect::<Result<BTreeSet<_>, _>>()?;
        return match head.trim().rsplit_once(char::is_whitespace) {
            Some((name, "in")) => Ok(Expression::In(key(name)?, set)),
            Some((name, "notin")) => Ok(Expression::NotIn(key(name)?, set)),
            _ => Err("a set must follow a key and `in` or `notin`".into()),
        };
    }
    Ok(match (comparison(term), term.trim().strip_prefix('!')) {
        (Some((name, true, wanted)), _) => Expression::Equal(key(name)?, value(wanted)?),
        (Some((name, false, unwanted)), _) => Expression::NotEqual(key(name)?, value(unwanted)?),
        (None, Some(name)) => Expression::DoesNotExist(key(name)?),
        (None, None) => Expression::Exists(key(term)?),
    })
}

/// Splits at `=`, `==` or `!=`, and says whether the sides must be equal.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    let (left, right) = term.split_once('=')?;
    Some(match left.strip_suffix('!') {
        Some(left) => (left, false, right),
        None => (left, true, right.strip_prefix('=').unwrap_or(right)),
    })
}

impl Fields {
    fn parse(text: &str) -> Result<Self, String> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        });
        let field = |term: &str| {
            let (path, equals, value) = comparison(term).filter(|(path, ..)| !path.trim().is_empty())?;
            let mut escaped = false;
            let unescaped = value.trim().chars().filter(|c| {
                escaped = *c == '\\' && !escaped;
                !escaped
            });
            Some(Field { path: path.trim().into(), equals, value: unescaped.collect() })
        };
        let fields = terms.filter(|_| !text.trim().is_empty()).map(field).collect::<Option<_>>();
        let invalid = || format!("{text:?} is not a valid field selector: each term is `path=value` or `path!=value`");
        fields.map(Self).ok_or_else(invalid)
    }
}

impl Field {
    fn holds(&self, object: &View<'_>) -> bool {
        // The few fields that are not named by their path.
        let paths = match (object.kind.name(), self.path.as_str()) {
            (("batch", "Job"), "status.successful") => ["status.succeeded", ""],
            (("", "Event"), "source") => ["source.component", "reportingComponent"],
            (_, path) => [path, ""],
        };
        let at = |path: &str| path.split('.').fold(object.json(), |value, step| &value[step]);
        let equal = match paths.into_iter().map(at).find(|value| !value.is_null()) {
            Some(Value::String(text)) => *text == self.value,
            Some(other) => self.value.parse::<Value>().is_ok_and(|value| value == *other),
            // Built-in kinds leave zero values out, and select by them all the same.
            None => self.value.is_empty() || (object.kind.is_built_in() && matches!(&*self.value, "false" | "0")),
        };
        equal == self.equals
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |Field { path, equals, value }: &Field| {
            let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            format!("{path}{}{value}", if *equals { "=" } else { "!=" })
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{},{}", self.labels, self.fields).trim_matches(','))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    fn selects(labels: &str, fields: &str) -> bool {
        let pod = json!({
            "metadata": {"name": "a,b=c", "labels": {"app": "web", "example.com/tier": ""}},
            "spec": {"nodeName": "n1", "priority": 7},
        });
        let selection = Selection::parse(labels, fields).unwrap();
        assert_eq!(Selection::parse(&selection.labels.to_string(), &selection.fields.to_string()).unwrap(), selection);
        selection.selects(&Kind::of::<Pod>(), &Object::from_value(&pod))
    }

    #[test]
    fn every_form_of_label_selector_is_understood() {
        for text in ["", " ", "app", "!db", "app=web", "app == web", "app!=db", "example.com/tier=", "x notin (a)"] {
            assert!(selects(text, ""), "{text}");
        }
        assert!(selects("app in (db, web), !db,app notin(a,b)", ""));
        for text in ["db", "!app", "app=db", "app!=web", "app in (a,b)", "app notin (web)", "app,db"] {
            assert!(!selects(text, ""), "{text}");
        }
    }

    #[test]
    fn fields_are_compared_as_the_server_does() {
        for text in ["spec.nodeName==n1", "status.phase=", "spec.hostNetwork=false,spec.priority=7"] {
            assert!(selects("", text), "{text}");
        }
        assert!(selects("", r"metadata.name=a\,b\=c"));
        for text in ["spec.nodeName!=n1", "spec.nodeName=", "spec.hostNetwork=true"] {
            assert!(!selects("", text), "{text}");
        }
    }

    #[test]
    fn only_selectors_that_contradict_each_other_exclude() {
        let labels = |a, b| Selection::parse(a, "").unwrap().excludes(&Selection::parse(b, "").unwrap());
        assert!(labels("a=1,b", "a=2") && labels("a", "!a") && labels("a in (1,2)", "a notin (1,2,3)"));
        assert!(!labels("a=1", "b=2") && !labels("a!=1", "a!=2") && !labels("", "a") && !labels("a", "a!=1"));
        let fields = |a, b| Selection::parse("", a).unwrap().excludes(&Selection::parse("", b).unwrap());
        assert!(fields("a=1", "a=2") && fields("a!=1", "a=1") && !fields("a=1", "a!=2") && !fields("a=1", "a=1"));
    }

    #[test]
    fn a_bad_selector_is_named_with_its_fault() {
        let why = |labels, fields| Selection::parse(labels, fields).unwrap_err();
        assert_eq!(why("a=b c", ""), r#""a=b c" is not a valid label selector: "b c" cannot be a label's value"#);
        for text in ["a=b,", "=b", "a in (b", "a on (b)", "in (b)", "a===b", "!a=b", "a/b/c", "a>1", "é"] {
            assert!(why(text, "").contains("is not a valid label selector"), "{text}");
        }
        for text in ["type", "=x", "a=b,"] {
            assert!(why("", text).contains("is not a valid field selector"), "{text}");
        }
    }
}
