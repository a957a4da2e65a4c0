//! JSON that stays text. Only the parts that are asked for are looked into, and no tree is built.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::scan::length_of_value;

/// The text of one value. Two are equal if they are spelt alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Raw<'a>(pub(crate) &'a [u8]);

impl<'a> Raw<'a> {
    pub(crate) const NULL: Self = Self(b"null");

    pub(crate) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(str::from_utf8(self.0).ok()?).ok()
    }

    /// The value as a tree, or null if it is nested too deeply to parse.
    pub(crate) fn to_value(self) -> Value {
        self.parse().unwrap_or_default()
    }

    pub(crate) fn as_str(self) -> Option<Cow<'a, str>> {
        match self.unquoted()? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::from),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::from),
        }
    }

    /// The bytes of a string, which is enough to compare it.
    fn unquoted(self) -> Option<Cow<'a, [u8]>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        if !inner.iter().fold(false, |found, byte| found | (*byte == b'\\')) {
            return Some(inner.into());
        }
        // The keys of a field set hold JSON, and so escape its quotes and seldom anything else.
        if memchr::memchr_iter(b'\\', inner).all(|at| inner.get(at + 1) == Some(&b'"')) {
            let mut bytes = inner.to_vec();
            bytes.retain(|byte| *byte != b'\\');
            return Some(bytes.into());
        }
        self.parse().map(|text: String| text.into_bytes().into())
    }

    /// Spelt as a tree would spell it.
    pub(crate) fn respelt(self) -> Cow<'a, str> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"\"-_./: ".contains(byte);
        let is_whole_number = self.0.len() < 19 && self.0.iter().all(u8::is_ascii_digit);
        match str::from_utf8(self.0) {
            Ok(text) if is_whole_number || (text.starts_with('"') && self.0.iter().all(is_plain)) => text.into(),
            _ => super::to_text(&self.to_value()).into(),
        }
    }

    pub(crate) fn as_map(self) -> Option<RawMap<'a>> {
        // The commonest map by far: a leaf of a field set.
        if self.0 == b"{}" {
            return Some(RawMap::default());
        }
        let mut members = Vec::with_capacity(RawMap::FEW);
        let member = |key: Self, json: &mut Reader<'a>| key.unquoted().zip(json.value()).map(|it| members.push(it));
        Some(Reader(self.0)).filter(|_| self != Self::NULL)?.map(member)?;
        if members.len() > RawMap::FEW {
            members.sort_by(|(a, _), (b, _)| a.cmp(b));
        }
        Some(RawMap(members))
    }

    pub(crate) fn as_list(self) -> Option<Vec<Self>> {
        let mut items = Vec::new();
        Some(Reader(self.0)).filter(|_| self != Self::NULL)?.list(|json| json.value().map(|item| items.push(item)))?;
        Some(items)
    }

    /// [`same`](super::same) for text.
    pub(crate) fn is_same_as(self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.unquoted().is_some_and(|own| *own == *text.as_bytes()),
            Value::Array(items) => self.as_list().is_some_and(|own| {
                own.len() == items.len() && own.iter().zip(items).all(|(own, item)| own.is_same_as(item))
            }),
            Value::Object(map) => self.as_map().is_some_and(|own| {
                let has = |(key, value): (&String, _)| own.get(key).is_some_and(|own| own.is_same_as(value));
                own.0.len() == map.len() && map.iter().all(has)
            }),
            _ => self.parse().is_some_and(|own| super::same(value, &own)),
        }
    }
}

/// One level of a map, by key.
#[derive(Default)]
pub(crate) struct RawMap<'a>(Vec<(Cow<'a, [u8]>, Raw<'a>)>);

impl<'a> RawMap<'a> {
    /// Up to so many members are quicker to go through than to sort.
    const FEW: usize = 16;

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, key: impl AsRef<[u8]>) -> Option<Raw<'a>> {
        self.get_after(b"", key.as_ref())
    }

    /// The member whose key is `prefix` and then `rest`.
    pub(crate) fn get_after<const N: usize>(&self, prefix: &[u8; N], rest: &[u8]) -> Option<Raw<'a>> {
        let at = if self.0.len() > Self::FEW {
            self.0.binary_search_by(|(key, _)| key.split_at(N.min(key.len())).cmp(&(prefix, rest))).ok()
        } else {
            self.0.iter().position(|(key, _)| key.split_first_chunk() == Some((prefix, rest)))
        };
        at.map(|at| self.0[at].1)
    }

    /// Like indexing a tree: null for a key that is missing.
    pub(crate) fn at(&self, key: impl AsRef<[u8]>) -> Raw<'a> {
        self.get(key).unwrap_or(Raw::NULL)
    }

    /// The members whose keys start with `prefix`, and the rest of those keys.
    pub(crate) fn after<const N: usize>(&self, prefix: &[u8; N]) -> impl Iterator<Item = (&[u8], Raw<'a>)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, *value)))
    }
}

/// Text that is still to be read. Every step gives `None` if the text ends early or has another shape.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    /// Steps over `token` if it comes next.
    pub(crate) fn eat(&mut self, token: u8) -> bool {
        self.0.trim_ascii_start().split_first().filter(|(next, _)| **next == token).map(|it| self.0 = it.1).is_some()
    }

    pub(crate) fn null(&mut self) -> Option<()> {
        self.0.trim_ascii_start().strip_prefix(Raw::NULL.0).map(|rest| self.0 = rest)
    }

    pub(crate) fn expect(&mut self, token: u8) -> Option<()> {
        self.eat(token).then_some(())
    }

    pub(crate) fn value(&mut self) -> Option<Raw<'a>> {
        let text = self.0.trim_ascii_start();
        let value;
        (value, self.0) = text.split_at(length_of_value(text)?);
        Some(Raw(value))
    }

    /// A key, in its quotes, and the colon after it.
    pub(crate) fn key(&mut self) -> Option<Raw<'a>> {
        self.value().filter(|key| key.0.starts_with(b"\"") && self.eat(b':'))
    }

    /// Reads a map, or null. `member` is given each key and must read its value.
    pub(crate) fn map(&mut self, mut member: impl FnMut(Raw<'a>, &mut Self) -> Option<()>) -> Option<()> {
        self.between(b'{', b'}', |json| member(json.key()?, json))
    }

    /// Reads a list, or null. `item` must read one item.
    pub(crate) fn list(&mut self, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.between(b'[', b']', item)
    }

    /// Reads a map, or null, for the values of these quoted keys. Those that are missing are null.
    pub(crate) fn pick<const N: usize>(&mut self, keys: [&str; N]) -> Option<[Raw<'a>; N]> {
        let mut values = [Raw::NULL; N];
        self.map(|key, json| {
            let value = json.value()?;
            keys.iter().position(|wanted| wanted.as_bytes() == key.0).inspect(|at| values[*at] = value);
            Some(())
        })?;
        Some(values)
    }

    fn between(&mut self, open: u8, close: u8, mut part: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if !self.eat(open) {
            return self.null();
        }
        if self.eat(close) {
            return Some(());
        }
        loop {
            part(self)?;
            if !self.eat(b',') {
                return self.expect(close);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spelling_makes_no_difference() {
        let map = Raw(br#"{ "z" : [ 1.0 , null ] , "a\u003c" : "\u00e9\n" }"#).as_map().unwrap();
        assert!(map.at("a<").is_same_as(&json!("é\n")) && !map.at("a<").is_same_as(&json!("é")));
        assert!(map.at("z").is_same_as(&json!([1, null])) && map.at("missing").is_same_as(&Value::Null));
        for text in ["\"", "\\\"", "a\\", "\"\n\""] {
            assert_eq!(Raw(json!(text).to_string().as_bytes()).as_str().as_deref(), Some(text));
        }
        assert_eq!(map.at("z").as_list().map(|items| items.len()), Some(2));
    }

    #[test]
    fn a_key_is_found_among_few_and_among_many() {
        for size in [3, 100] {
            let members: Vec<_> = (0..size).rev().map(|n| format!(r#""f:{n}":{n},"{n}":null"#)).collect();
            let text = format!("{{{}}}", members.join(","));
            let map = Raw(text.as_bytes()).as_map().unwrap();
            for n in (0..size).map(|n| n.to_string()) {
                assert!(
                    map.get_after(b"f:", n.as_bytes()) == Some(Raw(n.as_bytes())) && map.get(&n) == Some(Raw::NULL)
                );
            }
            assert!(map.get("f:").is_none() && map.after(b"f:").count() == size);
        }
    }

    #[test]
    fn text_is_respelt_as_a_tree_spells_it() {
        for text in ["80", "-0", "1.50", "1e2", "99999999999999999999", r#""a b""#, r#""\u003c\/é""#, "[ true ]"] {
            assert_eq!(Raw(text.as_bytes()).respelt(), Raw(text.as_bytes()).to_value().to_string());
        }
    }

    #[test]
    fn other_shapes_are_neither_maps_nor_lists() {
        for text in ["null", "1", "\"{}\"", "{\"a\":1", "[1", "{1:2}", "{\"a\":1,}", "[1 2]", ""] {
            assert!(Raw(text.as_bytes()).as_map().is_none() && Raw(text.as_bytes()).as_list().is_none(), "{text}");
        }
    }
}
