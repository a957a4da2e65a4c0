//! Objects that are less than what the server holds, or not what a watch would show.

use std::sync::Arc;

use serde_json::json;

use super::{Metadata, Object};

/// What an [`Object`] is to the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Whole,
    /// Identity, labels and finalizers. The rest must be fetched.
    Head,
    /// Whole, but outside its kind's selector. The view lacks it, and no event will tell of it.
    Outside,
}

impl Object {
    /// Other people's annotations go too: `kubectl apply` keeps a copy of the whole object in one.
    pub(crate) fn head(&self) -> Arc<Self> {
        let Metadata { labels, mut annotations, finalizers } = self.metadata();
        annotations.retain(|key, _| key.contains("trimtab.rs/"));
        let kept = [("labels", json!(labels)), ("annotations", json!(annotations)), ("finalizers", json!(finalizers))];
        let kept = kept.into_iter().filter(|(_, value)| !crate::json::is_empty(value));
        let members: String = kept.map(|(key, value)| format!(r#","{key}":{value}"#)).collect();
        let end = members.len();
        Arc::new(Self { form: Form::Head, ..self.with_members(members.into(), end, end) })
    }

    pub(crate) fn is_head(&self) -> bool {
        self.form == Form::Head
    }

    pub(crate) fn is_outside(&self) -> bool {
        self.form == Form::Outside
    }

    pub(crate) fn outside(&self) -> Arc<Self> {
        Arc::new(Self { form: Form::Outside, ..self.clone() })
    }

    /// This object with what a reader sees of `other`. Whatever a transform has done, its identity stays.
    pub(crate) fn reading_as(&self, other: Self) -> Self {
        self.with_members(other.members, other.content_at, other.status_at)
    }

    fn with_members(&self, members: Box<str>, content_at: usize, status_at: usize) -> Self {
        Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            version: self.version.clone(),
            controlled_by: self.controlled_by.clone(),
            claim: self.claim.clone(),
            applied: Box::default(),
            members,
            content_at,
            status_at,
            ..*self
        }
    }
}
