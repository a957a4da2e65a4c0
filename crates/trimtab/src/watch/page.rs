//! One page of a list, read as it arrives. Held whole, a page of Pods would outweigh thousands of them in the cache.

use std::sync::Arc;

use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    api::{Api, ApiError, Request},
    json::Reader,
    object::Object,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMetadata {
    pub(super) resource_version: String,
    pub(super) r#continue: String,
}

/// Hands the items to `take`, some at a time, and calls it at least once.
pub(super) async fn fetch(
    api: &Api,
    request: &Request,
    mut take: impl FnMut(Vec<Arc<Object>>),
) -> Result<PageMetadata, ApiError> {
    let read = async {
        let (mut body, mut page) = (api.open(request).await?, Page::default());
        while let Some(frame) = body.frame().await.transpose().map_err(ApiError::transport)? {
            let items = page.push(frame.data_ref().map_or(&[], |data| data));
            if !items.is_empty() {
                take(items);
            }
        }
        let (items, metadata) = page.end().ok_or(ApiError::Broken("the answer is not a whole list".into()))?;
        take(items);
        Ok(metadata)
    };
    timeout(request.deadline, read).await.unwrap_or(Err(ApiError::Silent(request.deadline)))
}

#[derive(Default)]
struct Page {
    unread: Vec<u8>,
    /// How much must be unread before it is worth another try. It doubles, so a large item is scanned only a few times.
    enough: usize,
    place: Place,
    metadata: PageMetadata,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    AmongMembers,
    AmongItems,
    End,
}

impl Page {
    fn push(&mut self, data: &[u8]) -> Vec<Arc<Object>> {
        self.unread.extend_from_slice(data);
        if self.unread.len() < self.enough { Vec::new() } else { self.read() }
    }

    fn end(mut self) -> Option<(Vec<Arc<Object>>, PageMetadata)> {
        let items = self.read();
        (self.place == Place::End && self.unread.trim_ascii().is_empty()).then_some((items, self.metadata))
    }

    fn read(&mut self) -> Vec<Arc<Object>> {
        let (mut text, mut items) = (std::mem::take(&mut self.unread), Vec::new());
        let (mut json, mut left) = (Reader(&text), text.len());
        while let Some(place) = self.step(&mut json, &mut items) {
            (self.place, left) = (place, json.0.len());
        }
        text.drain(..text.len() - left);
        (self.unread, self.enough) = (text, 2 * left);
        items
    }

    /// Reads one whole part, and says where that leads.
    fn step(&mut self, json: &mut Reader<'_>, items: &mut Vec<Arc<Object>>) -> Option<Place> {
        match self.place {
            Place::Start => json.expect(b'{').map(|()| Place::AmongMembers),
            Place::AmongMembers if json.eat(b'}') => Some(Place::End),
            Place::AmongMembers => {
                json.eat(b',');
                match json.key()?.0 {
                    br#""items""# if json.eat(b'[') => return Some(Place::AmongItems),
                    br#""items""# => json.null()?,
                    br#""metadata""# => self.metadata = json.value()?.parse()?,
                    _ => _ = json.value()?,
                }
                Some(Place::AmongMembers)
            }
            Place::AmongItems if json.eat(b']') => Some(Place::AmongMembers),
            Place::AmongItems => {
                json.eat(b',');
                items.push(Arc::new(Object::read(json)?));
                Some(Place::AmongItems)
            }
            Place::End => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = r#"{"apiVersion": "v1", "count": 12, "items": [
        {"metadata": {"name": "a"}, "spec": "]}"}, {"metadata": {"name": "b"}}
    ], "metadata": {"resourceVersion": "7"}}"#;

    fn read(text: &str, at_a_time: usize) -> Option<String> {
        let mut page = Page::default();
        let early: Vec<_> = text.as_bytes().chunks(at_a_time).flat_map(|chunk| page.push(chunk)).collect();
        let (late, metadata) = page.end()?;
        Some(early.iter().chain(&late).map(|item| item.key.name()).collect::<String>() + &metadata.resource_version)
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_up() {
        (1..=LIST.len()).for_each(|size| assert_eq!(read(LIST, size).as_deref(), Some("ab7"), "{size}"));
        assert_eq!(read(r#"{"items":null,"metadata":{"resourceVersion":"8"}}"#, 1).as_deref(), Some("8"));
    }

    #[test]
    fn nothing_less_and_nothing_else_passes_for_a_list() {
        (0..LIST.len()).for_each(|end| assert_eq!(read(&LIST[..end], 9), None, "{end}"));
        for text in ["<html>", r#"{"items":7}"#, r#"{"items":[7]}"#, r#"{"items":[null]}"#, "{}{}"] {
            assert_eq!(read(text, 3), None, "{text}");
        }
    }
}
