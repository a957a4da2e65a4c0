//! Admission and conversion webhooks, with their certificates. This takes the feature `webhooks`.
//!
//! Declare them with [`Operator::webhook`] and [`Operator::conversion`]. Every replica serves them from the moment it
//! has a certificate, whether or not it leads and whether or not its caches have synced.

mod admission;
mod conversion;
mod defaults;
mod install;
mod issued;
mod keeper;
mod metrics;
mod options;
mod registration;
mod room;
mod routes;
mod server;
mod tls;

use std::collections::BTreeSet;

use self::{admission::Hook, conversion::Converter};
pub use self::{
    admission::{Operation, Review, Webhook},
    conversion::Conversion,
    options::Serving,
};
pub(crate) use self::{registration::Registration, server::Server};
use crate::Operator;

/// All that an operator has declared about webhooks.
#[derive(Default)]
pub(crate) struct Webhooks {
    hooks: Vec<Hook>,
    converters: Vec<Converter>,
    pub(crate) serving: Serving,
}

impl Operator {
    /// Adds a defaulting or validating webhook. A kind can have one of each.
    pub fn webhook<K>(mut self, webhook: Webhook<K>) -> Self {
        self.webhooks.hooks.push(webhook.hook);
        self
    }

    /// Serves a custom kind in several versions. Its definition, with all of them, joins the [`crds`](Self::crds).
    pub fn conversion<K>(mut self, conversion: Conversion<K>) -> Self {
        self.webhooks.converters.push(conversion.converter);
        self
    }

    /// Where the webhooks listen, and where their certificate comes from.
    pub fn webhook_serving(mut self, serving: Serving) -> Self {
        self.webhooks.serving = serving;
        self
    }
}

impl Webhooks {
    pub(crate) fn is_empty(&self) -> bool {
        self.hooks.is_empty() && self.converters.is_empty()
    }

    pub(crate) fn handle_secrets(&self) -> bool {
        self.hooks.iter().any(|hook| hook.kind.is_secret())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let mut paths = BTreeSet::new();
        if let Some(hook) = self.hooks.iter().find(|hook| !paths.insert(hook.path())) {
            return Err(format!("two webhooks are declared at {}: let one function call the other", hook.path()));
        }
        let mut names = BTreeSet::new();
        if let Some(converter) = self.converters.iter().find(|converter| !names.insert(converter.name())) {
            return Err(format!("two conversions are declared for {}", converter.name()));
        }
        self.hooks.iter().try_for_each(Hook::check)?;
        self.converters.iter().try_for_each(|converter| converter.crd().map(drop))?;
        self.serving.check()
    }
}
