//! Where the values of a JSON text lie, found in one pass, so that it can be compared at any depth without a tree.

use std::borrow::Cow;

use super::{Raw, Reader};

/// About what the server's objects have.
const BYTES_PER_VALUE: usize = 20;
/// A long text may well be one long string.
const MOST_RESERVED: usize = 1024;

/// Every value of a text, each followed by those inside it.
pub(crate) struct Outline<'a>(Vec<Mark<'a>>);

struct Mark<'a> {
    /// Empty unless the value is in a map.
    key: Cow<'a, [u8]>,
    text: &'a [u8],
    /// How many marks there are for this value and those inside it.
    marks: usize,
}

impl<'a> Outline<'a> {
    /// A text that is not JSON reads as null.
    pub(crate) fn new(text: Raw<'a>) -> Self {
        Self(mark(text).unwrap_or_default())
    }

    pub(crate) fn root(&self) -> Node<'_> {
        if self.0.is_empty() { Node::NULL } else { Node(&self.0) }
    }

    /// Whether some map has a key twice, as `#[serde(flatten)]` can write it.
    pub(crate) fn repeats_a_key(&self) -> bool {
        let nodes = self.0.iter().enumerate().map(|(at, mark)| Node(&self.0[at..at + mark.marks]));
        nodes.filter(|node| node.is_map()).any(|map| {
            let members = map.members();
            map.parts().any(|member| !std::ptr::eq(members.at(member.key()).0, member.0))
        })
    }
}

/// It does not recurse, since others choose how deep a text is.
fn mark(Raw(text): Raw<'_>) -> Option<Vec<Mark<'_>>> {
    let mut marks: Vec<Mark<'_>> = Vec::with_capacity((1 + text.len() / BYTES_PER_VALUE).min(MOST_RESERVED));
    let (mut json, mut open) = (Reader(text), Vec::<(usize, u8)>::with_capacity(16));
    loop {
        let key = if matches!(open.last(), Some((_, b'}'))) { json.key()?.unquoted()? } else { Cow::default() };
        let start = json.0.trim_ascii_start();
        if let Some(close) = json.open() {
            open.push((marks.len(), close));
            marks.push(Mark { key, text: start, marks: 1 });
            if json.0.trim_ascii_start().first() != Some(&close) {
                continue;
            }
        } else {
            marks.push(Mark { key, text: json.value()?.0, marks: 1 });
        }
        while !json.eat(b',') {
            let Some((at, close)) = open.pop() else { return Some(marks) };
            json.expect(close)?;
            let (count, mark) = (marks.len() - at, &mut marks[at]);
            (mark.text, mark.marks) = (&mark.text[..mark.text.len() - json.0.len()], count);
        }
        open.last()?;
    }
}

/// One value of an [`Outline`].
#[derive(Clone, Copy)]
pub(crate) struct Node<'a>(&'a [Mark<'a>]);

impl<'a> Node<'a> {
    pub(crate) const NULL: Node<'static> = Node(&[Mark { key: Cow::Borrowed(b""), text: Raw::NULL.0, marks: 1 }]);

    pub(crate) fn raw(self) -> Raw<'a> {
        Raw(self.0[0].text)
    }

    /// Its key in the map around it.
    pub(crate) fn key(self) -> &'a [u8] {
        &self.0[0].key
    }

    pub(crate) fn is_map(self) -> bool {
        self.raw().0.starts_with(b"{")
    }

    pub(crate) fn is_list(self) -> bool {
        self.raw().0.starts_with(b"[")
    }

    /// The members of a map or the items of a list.
    pub(crate) fn parts(self) -> impl Iterator<Item = Self> + Clone {
        let mut rest = &self.0[1..];
        std::iter::from_fn(move || rest.split_off(..rest.first()?.marks).map(Self))
    }

    pub(crate) fn has_parts(self) -> bool {
        self.0.len() > 1
    }

    /// The members whose keys start with `prefix`, and the rest of those keys.
    pub(crate) fn after<const N: usize>(self, prefix: &[u8; N]) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.parts().filter_map(move |member| Some((member.key().strip_prefix(prefix)?, member)))
    }

    /// Anything but a map has none.
    pub(crate) fn members(self) -> Members<'a> {
        let map = if self.is_map() { self } else { Node::NULL };
        let mut sorted = Vec::new();
        if map.0.len() > Members::FEW && map.parts().nth(Members::FEW).is_some() {
            sorted.extend(map.parts());
            sorted.sort_by_key(|member| member.key());
        }
        Members { map, sorted }
    }

    /// [`same`](super::same) for text. It recurses only as deep as both go. An `other` that repeats a key is not the
    /// same.
    pub(crate) fn is_same_as(self, other: Node<'_>) -> bool {
        let as_many = || self.parts().count() == other.parts().count();
        match [self, other].map(|node| node.raw().0.first()) {
            _ if self.raw() == other.raw() => true,
            [Some(b'"'), _] => self.raw().unquoted() == other.raw().unquoted(),
            [Some(b'['), Some(b'[')] => as_many() && self.parts().zip(other.parts()).all(|(a, b)| a.is_same_as(b)),
            [Some(b'{'), Some(b'{')] => {
                let others = other.members();
                as_many() && self.parts().all(|own| others.get(own.key()).is_some_and(|other| own.is_same_as(other)))
            }
            _ => self.raw().parse().zip(other.raw().parse()).is_some_and(|(a, b)| super::same(&a, &b)),
        }
    }
}

/// One level of a map, by key.
pub(crate) struct Members<'a> {
    map: Node<'a>,
    /// Empty if there are few.
    sorted: Vec<Node<'a>>,
}

impl<'a> Members<'a> {
    /// Up to so many are quicker to go through than to sort.
    const FEW: usize = 16;

    pub(crate) fn get(&self, key: &[u8]) -> Option<Node<'a>> {
        self.get_after(b"", key)
    }

    /// The member whose key is `prefix` and then `rest`.
    pub(crate) fn get_after<const N: usize>(&self, prefix: &[u8; N], rest: &[u8]) -> Option<Node<'a>> {
        if self.sorted.is_empty() {
            return self.map.parts().find(|member| member.key().split_first_chunk() == Some((prefix, rest)));
        }
        let order = |member: &Node<'_>| member.key().split_at(N.min(member.key().len())).cmp(&(prefix, rest));
        self.sorted.binary_search_by(order).ok().map(|at| self.sorted[at])
    }

    /// Like indexing a tree: null for a key that is missing.
    pub(crate) fn at(&self, key: &[u8]) -> Node<'a> {
        self.get(key).unwrap_or(Node::NULL)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::Value;

    use super::{super::scan::tests::value, *};

    fn outline(text: &str) -> Outline<'_> {
        Outline::new(Raw(text.as_bytes()))
    }

    fn assert_outlines(node: Node<'_>, value: &Value) {
        assert_eq!(&node.raw().to_value(), value);
        let parts: Vec<_> = match value {
            Value::Object(map) => map.iter().map(|(key, value)| (key.as_bytes(), value)).collect(),
            _ => super::super::items(value).iter().map(|item| (&b""[..], item)).collect(),
        };
        assert_eq!(node.parts().count(), parts.len());
        for (part, (key, value)) in node.parts().zip(parts) {
            assert_eq!(part.key(), key);
            assert_outlines(part, value);
        }
    }

    #[test]
    fn an_outline_has_what_a_tree_has_and_a_part_of_a_text_has_none() {
        for seed in 0..1_000 {
            let mut rng = Rng::with_seed(seed);
            let [one, other] = [(); 2].map(|()| Value::from([value(&mut rng, 0)]));
            let (compact, spaced, other_text) = (format!("{one}"), format!("{one:#}"), format!("{other}"));
            assert_outlines(outline(&compact).root(), &one);
            assert_outlines(outline(&spaced).root(), &one);
            assert!(outline(&spaced).root().is_same_as(outline(&compact).root()), "{compact}");
            assert_eq!(outline(&spaced).root().is_same_as(outline(&other_text).root()), one == other);
            assert!(Outline::new(Raw(&compact.as_bytes()[..rng.usize(..compact.len())])).root().raw() == Raw::NULL);
        }
    }

    #[test]
    fn spelling_and_the_order_of_members_make_no_difference() {
        let same = |other| {
            let spelt = outline(r#"{ "z" : [ 1.0 , null ] , "a\u003c" : "\u00e9\n" }"#);
            spelt.root().is_same_as(outline(other).root())
        };
        assert!(same(r#"{"a<":"é\n","z":[1,null]}"#));
        for other in [r#"{"a<":"é","z":[1,null]}"#, r#"{"a<":"é\n","z":[2,null]}"#, r#"{"a<":"é\n","y":[1,null]}"#] {
            assert!(!same(other), "{other}");
        }
    }

    #[test]
    fn a_repeated_key_is_found_and_does_not_stand_in_for_another() {
        assert!(!outline(r#"{"a":1,"b":2}"#).root().is_same_as(outline(r#"{"a":1,"a":1}"#).root()));
        for size in [3, 100] {
            let members: String = (0..size).flat_map(|n| [format!("\"{n}\""), ":[1,1],".into()]).collect();
            assert!(outline(&format!(r#"[{{{members}"1":[1,1]}}]"#)).repeats_a_key());
            assert!(!outline(&format!(r#"[{{{members}"in":{{"1":1}}}}]"#)).repeats_a_key());
        }
    }

    #[test]
    fn a_key_is_found_among_few_and_among_many() {
        for size in [3, 100] {
            let members: Vec<_> = (0..size).rev().map(|n| format!(r#""f:{n}":{n},"{n}":[]"#)).collect();
            let text = format!("{{{}}}", members.join(","));
            let outline = outline(&text);
            let members = outline.root().members();
            for n in (0..size).map(|n| n.to_string().into_bytes()) {
                assert!(members.get_after(b"f:", &n).unwrap().raw() == Raw(&n) && members.at(&n).is_list());
            }
            assert!(members.get(b"f:").is_none() && outline.root().after(b"f:").count() == size);
        }
    }

    #[test]
    fn what_is_not_json_is_null_and_any_depth_is_json() {
        for text in ["{\"a\":1", "[1}", "{1:2}", "{\"a\":1,}", "[1 2]", "[],[]", ""] {
            assert!(outline(text).root().raw() == Raw::NULL, "{text}");
        }
        assert!(outline(&("[".repeat(100_000) + &"]".repeat(100_000))).root().has_parts());
    }
}
