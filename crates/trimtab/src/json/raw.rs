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
    pub(super) fn unquoted(self) -> Option<Cow<'a, [u8]>> {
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

    /// Whether this is null, or a list or map with nothing in it.
    pub(crate) fn is_empty(self) -> bool {
        matches!(self.0, [b'[' | b'{', inside @ .., _] if inside.trim_ascii().is_empty()) || self == Self::NULL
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

    /// Steps into a map or a list if one comes next, and gives the bracket that will close it.
    pub(super) fn open(&mut self) -> Option<u8> {
        [*b"{}", *b"[]"].into_iter().find_map(|[open, close]| self.eat(open).then_some(close))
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
    fn a_string_reads_back_whatever_it_escapes() {
        for text in ["\"", "\\\"", "a\\", "\"\n\""] {
            assert_eq!(Raw(json!(text).to_string().as_bytes()).as_str().as_deref(), Some(text));
        }
    }

    #[test]
    fn text_is_respelt_as_a_tree_spells_it() {
        for text in ["80", "-0", "1.50", "1e2", "99999999999999999999", r#""a b""#, r#""\u003c\/é""#, "[ true ]"] {
            assert_eq!(Raw(text.as_bytes()).respelt(), Raw(text.as_bytes()).to_value().to_string());
        }
    }
}
