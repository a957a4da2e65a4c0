//! Writing a tree with some of its texts set, without a copy of the tree.

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

/// A map with `texts` in the place of its own members of those names. A text that is `None` changes nothing.
pub(crate) struct Overlay<'a> {
    pub(crate) base: &'a Value,
    pub(crate) texts: &'a [(&'a str, Option<&'a str>)],
    /// One more member to replace.
    pub(crate) inner: Option<(&'a str, &'a Self)>,
}

impl Serialize for Overlay<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let texts = || self.texts.iter().filter_map(|(key, text)| Some((*key, (*text)?)));
        let is_covered = |key: &str| texts().map(|it| it.0).chain(self.inner.map(|it| it.0)).any(|own| own == key);
        let mut kept = self.base.as_object().into_iter().flatten().filter(|(key, _)| !is_covered(key));

        let mut map = serializer.serialize_map(None)?;
        texts().try_for_each(|(key, text)| map.serialize_entry(key, text))?;
        self.inner.iter().try_for_each(|(key, inner)| map.serialize_entry(key, inner))?;
        kept.try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_key_is_written_once() {
        let base = json!({"a": 1, "b": 2, "in": {"c": 3, "d": 4}});
        let inner = Overlay { base: &base["in"], texts: &[("c", Some("\"")), ("e", Some("new"))], inner: None };
        let outer = Overlay { base: &base, texts: &[("a", None), ("b", Some("set"))], inner: Some(("in", &inner)) };
        assert_eq!(super::super::to_text(&outer), r#"{"b":"set","in":{"c":"\"","e":"new","d":4},"a":1}"#);
    }
}
