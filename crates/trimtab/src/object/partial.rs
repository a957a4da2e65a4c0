//! Objects that are less than what the server holds, or not what a watch would show.

use std::sync::Arc;

use serde_json::json;

use super::{
    Key, Life, Metadata, Object,
    body::{Layout, lay_out},
    text::Text,
};
use crate::json::Raw;

/// What an [`Object`] is to the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Whole,
    /// Identity, labels and finalizers. The rest must be fetched.
    Head,
    /// Its key, UID and version alone, because it is another replica's. The rest must be fetched, as for a head.
    Stub,
    /// Whole, but outside its kind's selector. The view lacks it, and no event will tell of it.
    Outside,
}

impl Object {
    /// Other people's annotations go too: `kubectl apply` keeps a copy of the whole object in one.
    pub(crate) fn head(&self) -> Arc<Self> {
        let Metadata { labels, mut annotations, finalizers, .. } = self.metadata();
        annotations.retain(|key, _| key.contains("trimtab.rs/"));
        let kept = [("labels", json!(labels)), ("annotations", json!(annotations)), ("finalizers", json!(finalizers))];
        let kept = kept.into_iter().filter(|(_, value)| !crate::json::is_empty(value));
        let kept: Vec<_> = kept.map(|(key, value)| (json!(key).to_string(), value.to_string())).collect();
        let members: Vec<_> = kept.iter().map(|(key, value)| (Raw(key.as_bytes()), Raw(value.as_bytes()))).collect();
        let (text, layout) = lay_out([&members, &[], &[]], &[]);
        Arc::new(Self { form: Form::Head, ..self.with_text(text, layout) })
    }

    pub(crate) fn is_head(&self) -> bool {
        matches!(self.form, Form::Head | Form::Stub)
    }

    pub(crate) fn stub(key: Key, uid: &str, version: &str) -> Arc<Self> {
        let (text, layout) = lay_out([&[], &[], &[]], &[]);
        Arc::new(Self {
            key,
            uid: uid.into(),
            version: version.into(),
            generation: None,
            life: Life::Alive,
            form: Form::Stub,
            controlled_by: None,
            claim: None,
            text,
            layout,
        })
    }

    pub(crate) fn is_stub(&self) -> bool {
        self.form == Form::Stub
    }

    pub(crate) fn is_outside(&self) -> bool {
        self.form == Form::Outside
    }

    pub(crate) fn outside(&self) -> Arc<Self> {
        Arc::new(Self { form: Form::Outside, ..self.clone() })
    }

    /// This object with what a reader sees of `other`. Whatever a transform has done, its identity stays.
    pub(crate) fn reading_as(&self, other: Self) -> Self {
        self.with_text(Text::plain(other.body().readable().into()), other.layout)
    }

    fn with_text(&self, text: Text, layout: Layout) -> Self {
        Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            version: self.version.clone(),
            controlled_by: self.controlled_by.clone(),
            claim: self.claim.clone(),
            text,
            layout,
            ..*self
        }
    }
}
