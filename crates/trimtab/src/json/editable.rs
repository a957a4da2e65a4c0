//! JSON that can be edited, and is taken apart only on the way to an edit.

use std::{borrow::Cow, collections::BTreeMap, io};

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Serializer, Value, ser::Formatter};

use super::{Raw, Reader};

/// Room for most objects, so that writing one seldom has to move it.
const USUAL_LENGTH: usize = 1000;

#[derive(Clone)]
pub(crate) enum Editable {
    Text(Bytes),
    Map(EditableMap),
}

#[derive(Clone, Default)]
pub(crate) struct EditableMap(BTreeMap<Bytes, Editable>);

/// Writes a `RawValue` as a tree would. Its text may be anyone's: nested without end, or spelt as the server, which reads
/// an apply as YAML, does not accept.
struct Respelling;

impl Formatter for Respelling {
    fn write_raw_fragment<W: io::Write + ?Sized>(&mut self, text: &mut W, fragment: &str) -> io::Result<()> {
        Ok(serde_json::to_writer(text, &serde_json::from_str::<Value>(fragment)?)?)
    }
}

impl Editable {
    pub(crate) fn new(value: &impl Serialize) -> serde_json::Result<Self> {
        let mut text = Vec::with_capacity(USUAL_LENGTH);
        value.serialize(&mut Serializer::with_formatter(&mut text, Respelling)).map(|()| Self::Text(text.into()))
    }

    /// The map at `path`. It takes the place of whatever else is there or on the way.
    pub(crate) fn map_at(&mut self, path: &[&'static str]) -> &mut EditableMap {
        match (self, path) {
            (Self::Map(map), []) => map,
            (Self::Map(map), [key, rest @ ..]) => map.0.entry((*key).into()).or_insert(Self::NULL).map_at(rest),
            (text, _) => {
                *text = Self::Map(EditableMap::split(&text.text()).unwrap_or_default());
                text.map_at(path)
            }
        }
    }

    /// The string that this is.
    pub(crate) fn as_str(&self) -> Option<Cow<'_, str>> {
        if let Self::Text(text) = self { Raw(text).as_str() } else { None }
    }

    /// A member of a map that [`map_at`](Self::map_at) has taken apart.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Map(map) = self { map.0.get(key.as_bytes()) } else { None }
    }

    /// Whether this is null, or a list or map with nothing in it.
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => Raw(text).is_empty(),
            Self::Map(map) => map.0.is_empty(),
        }
    }

    pub(crate) fn to_value(&self) -> Value {
        Raw(&self.text()).to_value()
    }

    pub(crate) fn text(&self) -> Bytes {
        if let Self::Text(text) = self {
            return text.clone();
        }
        let mut text = Vec::with_capacity(USUAL_LENGTH);
        self.write(&mut text);
        text.into()
    }

    fn write(&self, text: &mut Vec<u8>) {
        match self {
            Self::Text(own) => text.extend_from_slice(own),
            Self::Map(map) => {
                text.push(b'{');
                for (nth, (key, value)) in map.0.iter().enumerate() {
                    text.extend((nth > 0).then_some(b','));
                    _ = serde_json::to_writer(&mut *text, &String::from_utf8_lossy(key));
                    text.push(b':');
                    value.write(text);
                }
                text.push(b'}');
            }
        }
    }

    const NULL: Self = Self::Text(Bytes::from_static(Raw::NULL.0));
}

impl From<Value> for Editable {
    fn from(value: Value) -> Self {
        Self::Text(super::to_text(&value).into())
    }
}

impl EditableMap {
    /// Of two members with one key the later stays, as in a tree.
    fn split(text: &Bytes) -> Option<Self> {
        let mut members = BTreeMap::new();
        Reader(text).map(|key, json| {
            let key = match key.unquoted()? {
                Cow::Borrowed(key) => text.slice_ref(key),
                Cow::Owned(key) => key.into(),
            };
            members.insert(key, Editable::Text(text.slice_ref(json.value()?.0)));
            Some(())
        })?;
        Some(Self(members))
    }

    /// `value` must have only strings for keys.
    pub(crate) fn set(&mut self, key: impl Into<Bytes>, value: &(impl Serialize + ?Sized)) {
        self.0.insert(key.into(), Editable::Text(super::to_text(&value).into()));
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Editable> {
        self.0.remove(key.as_bytes())
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&[u8], &Editable) -> bool) {
        self.0.retain(|key, value| keep(key, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_written_once_and_the_rest_stays_as_it_is_spelt() {
        let mut json = Editable::Text(r#"{"b":1,"in":{"\u0063":3,"d":4},"as is":[ 1.0 ],"b":2,"q\"":5}"#.into());
        json.map_at(&["in"]).set("c", "\"");
        json.map_at(&["q\"", "new"]).set("e", &true);
        assert_eq!(json.text(), r#"{"as is":[ 1.0 ],"b":2,"in":{"c":"\"","d":4},"q\"":{"new":{"e":true}}}"#);
        assert_eq!(json.get("in").and_then(|inner| inner.get("c")?.as_str()).as_deref(), Some("\""));
    }
}
