//! Which primaries are this operator's, where others with other selectors may serve the rest.
//!
//! A primary that leaves the selector keeps the finalizer, since its cleanup has not run. So that somebody does run
//! it, and only somebody who has served the primary, the selectors that last took it in are recorded on it.

use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::{Selection, parse_labels};
use crate::{kind::Kind, object::Object};

type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Share {
    pub(crate) primaries: Selection,
    pub(crate) namespaces: Selector,
}

/// A [`Share`] as it is stored.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Stored {
    #[serde(skip_serializing_if = "String::is_empty")]
    labels: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fields: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespaces: String,
}

/// A primary, with all that a selector can ask about it.
pub(crate) struct Candidate<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) object: &'a Object,
    /// The labels of its namespace, where those are watched.
    pub(crate) namespace: Option<&'a Labels>,
}

impl Share {
    pub(crate) fn is_everything(&self) -> bool {
        self.primaries.selects_all() && self.namespaces.selects_all()
    }

    /// A namespace whose labels are unknown may match, so it does.
    pub(crate) fn includes(&self, primary: &Candidate<'_>) -> bool {
        self.primaries.selects(primary.kind, primary.object)
            && primary.namespace.is_none_or(|labels| self.namespaces.matches(labels))
    }

    /// The record for a primary that this share includes. Shares that overlap are all in it, or each would keep
    /// overwriting the other.
    pub(crate) fn record(&self, record: Option<&str>, primary: &Candidate<'_>) -> String {
        let mut shares = parse(record);
        shares.retain(|share| share.includes(primary));
        if !shares.contains(&self.stored()) {
            shares.push(self.stored());
        }
        serde_json::to_string(&shares).unwrap_or_default()
    }

    /// Whether it falls to this share to clean up after a primary that it does not include.
    pub(crate) fn was_last_to_serve(&self, record: Option<&str>, primary: &Candidate<'_>) -> bool {
        let shares = parse(record);
        (shares.is_empty() || shares.contains(&self.stored())) && !shares.iter().any(|share| share.includes(primary))
    }

    fn stored(&self) -> Stored {
        let Selection { labels, fields } = &self.primaries;
        Stored { labels: labels.to_string(), fields: fields.to_string(), namespaces: self.namespaces.to_string() }
    }
}

impl Stored {
    fn includes(&self, primary: &Candidate<'_>) -> bool {
        let share = Selection::parse(&self.labels, &self.fields).ok().zip(parse_labels(&self.namespaces).ok());
        share.is_some_and(|(primaries, namespaces)| Share { primaries, namespaces }.includes(primary))
    }
}

/// A record that someone has garbled is no record.
fn parse(record: Option<&str>) -> Vec<Stored> {
    record.and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;

    fn share(labels: &str) -> Share {
        Share { primaries: Selection::parse(labels, "").unwrap(), namespaces: Selector::default() }
    }

    fn labelled<T>(labels: Value, ask: impl FnOnce(&Candidate<'_>) -> T) -> T {
        let object = Object::from_value(&json!({"metadata": {"labels": labels}}));
        ask(&Candidate { kind: &Kind::of::<Pod>(), object: &object, namespace: None })
    }

    #[test]
    fn the_record_never_changes_its_form() {
        let primaries = Selection::parse("a == b, c notin (e, d), !f, g", "type==x").unwrap();
        let share = Share { primaries, namespaces: parse_labels("h != i").unwrap() };
        assert_eq!(
            labelled(json!({}), |primary| share.record(None, primary)),
            r#"[{"labels":"a=b,c notin (d,e),!f,g","fields":"type=x","namespaces":"h!=i"}]"#
        );
    }

    #[test]
    fn overlapping_shares_agree_on_one_record() {
        labelled(json!({"a": "", "b": ""}), |primary| {
            let both = share("b").record(Some(&share("a").record(None, primary)), primary);
            assert_eq!(both, r#"[{"labels":"a"},{"labels":"b"}]"#);
            assert_eq!(share("a").record(Some(&both), primary), both);
        });
    }

    #[test]
    fn cleanup_falls_to_the_last_share_that_served() {
        let by_a = labelled(json!({"a": ""}), |primary| share("a").record(None, primary));
        let by_b = labelled(json!({"b": ""}), |primary| share("b").record(Some(&by_a), primary));
        let cleans = |name, record, labels| labelled(labels, |primary| share(name).was_last_to_serve(record, primary));
        assert!(cleans("a", Some(&by_a), json!({})) && !cleans("b", Some(&by_a), json!({})));
        assert!(cleans("b", Some(&by_b), json!({})) && !cleans("a", Some(&by_b), json!({})));
        assert!(cleans("a", None, json!({})), "it was served before there was a selector");
        assert!(!cleans("a", Some(r#"[{"labels":"a"},{"labels":"b"}]"#), json!({"b": ""})));
    }
}
