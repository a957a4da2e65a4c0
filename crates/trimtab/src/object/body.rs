//! How an object's text is laid out.
//!
//! First come three runs of `,"key":value`: the metadata without version and managedFields, the content, and the
//! status. Equal bytes there mean that nothing changed which a reader could see. Then, for each apply by one of our
//! managers, come its name, subresource, API version and field set, each followed by a byte that JSON cannot hold.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::text::Text;
use crate::json::{Outline, Raw, Reader};

const END: &[u8] = b"\0";

pub(super) type Member<'a> = (Raw<'a>, Raw<'a>);
/// The manager, the subresource, the API version and the field set.
pub(super) type Apply<'a> = [Raw<'a>; 4];

/// Where each part starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    content_at: usize,
    pub(super) status_at: usize,
    pub(super) applied_at: usize,
}

/// The fields that one of our managers owns through server-side apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Applied<'a> {
    pub(crate) api_version: Raw<'a>,
    pub(crate) fields: Raw<'a>,
}

/// Lays out the metadata, the content and the status, and the applies.
pub(super) fn lay_out(runs: [&[Member<'_>]; 3], applies: &[Apply<'_>]) -> (Text, Layout) {
    let [metadata, content, status] =
        runs.map(|run| run.iter().map(|(key, value)| key.0.len() + value.0.len() + 2).sum::<usize>());
    let layout =
        Layout { content_at: metadata, status_at: metadata + content, applied_at: metadata + content + status };

    let applied: usize = applies.as_flattened().iter().map(|part| part.0.len() + END.len()).sum();
    let mut text = Vec::with_capacity(layout.applied_at + applied);
    let members = runs.into_iter().flatten().flat_map(|(key, value)| [b",", key.0, b":", value.0]);
    let applies = applies.as_flattened().iter().flat_map(|part| [part.0, END]);
    members.chain(applies).for_each(|piece| text.extend_from_slice(piece));
    (Text::plain(text), layout)
}

/// The text, unpacked.
pub(super) struct Body<'a> {
    text: Cow<'a, [u8]>,
    layout: Layout,
}

impl<'a> Body<'a> {
    pub(super) fn new(text: Cow<'a, [u8]>, layout: Layout) -> Self {
        Self { text, layout }
    }

    pub(super) fn readable(&self) -> &[u8] {
        &self.text[..self.layout.applied_at]
    }

    pub(super) fn readable_but_for_status(&self) -> &[u8] {
        &self.text[..self.layout.status_at]
    }

    /// The run of the metadata, and the other two.
    pub(super) fn runs(&self) -> (&[u8], &[u8]) {
        self.readable().split_at(self.layout.content_at)
    }

    pub(super) fn metadata<T: DeserializeOwned + Default>(&self) -> T {
        let members = self.runs().0.get(1..).unwrap_or_default();
        Raw(&[b"{", members, b"}"].concat()).parse().unwrap_or_default()
    }

    pub(super) fn annotation(&self, key: &str) -> Option<String> {
        let mut members = Reader(self.runs().0);
        while members.eat(b',') {
            if members.key()?.0 == br#""annotations""# {
                let annotations = Outline::new(members.value()?);
                return Some(annotations.root().members().get(key.as_bytes())?.raw().as_str()?.into());
            }
            members.value()?;
        }
        None
    }

    pub(super) fn status(&self) -> Value {
        let status = self.readable()[self.layout.status_at..].strip_prefix(br#","status":"#);
        status.map_or(Value::Null, |status| Raw(status).to_value())
    }

    pub(super) fn applied_by(&self, manager: &str, status: bool) -> Option<Applied<'_>> {
        let mut rest = &self.text[self.layout.applied_at..];
        let mut next = || {
            let (part, after) = rest.split_at(memchr::memchr(END[0], rest)?);
            rest = &after[END.len()..];
            Some(Raw(part))
        };
        loop {
            let [by, subresource, api_version, fields] = [next()?, next()?, next()?, next()?];
            if by.as_str().is_some_and(|by| by == manager) && (subresource.0 == br#""status""#) == status {
                return Some(Applied { api_version, fields });
            }
        }
    }
}
