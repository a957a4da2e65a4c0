//! A framework for Kubernetes operators that loses no change and wastes no pass or write.
//!
//! You write an async function that says what should exist. trimtab runs it when something that it looked at has
//! changed and at no other time, and sends only the writes that change something.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
//! use kube::{ResourceExt, api::ObjectMeta};
//! use trimtab::{Context, Controller, Done, Name, Operator, Result};
//!
//! /// Keeps a copy of one ConfigMap in every namespace.
//! async fn share(namespace: &Namespace, cx: &Context<Namespace>) -> Result<Done> {
//!     let source = cx.require::<ConfigMap>(Name::new("settings").namespace("default")).await?;
//!     let (name, namespace) = (Some("shared-settings".into()), Some(namespace.name_any()));
//!     let metadata = ObjectMeta { name, namespace, ..Default::default() };
//!     cx.apply(ConfigMap { metadata, data: source.data, ..Default::default() }).await?;
//!     Ok(Done::new())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Operator::new("sharer").controller(Controller::new("settings", share).owns::<ConfigMap>()).main()
//! }
//! ```
//!
//! Start with [`Controller`] for what is declared, [`Context`] for what a pass can do, and [`Operator`] for the process.

mod api;
mod apply;
mod cache;
mod cli;
mod context;
mod controller;
mod elector;
mod engine;
mod error;
mod events;
mod explain;
pub mod external;
#[cfg(feature = "dev")]
mod files;
mod format;
mod fresh;
mod interest;
mod json;
mod kind;
mod manifests;
mod metrics;
mod names;
mod object;
mod operator;
mod pass;
mod permission;
mod preview;
mod queue;
mod scope;
mod shard;
mod shared;
mod signal;
mod slack;
mod source;
mod sparse;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod watch;
#[cfg(feature = "webhooks")]
pub mod webhook;
pub mod workflow;

pub use self::{
    apply::Desired,
    context::{Context, Filter, Index, Live, Name, Patch},
    controller::{Controller, PrimaryKind, Reconciler, Watch},
    elector::Election,
    error::{Error, Meaning, Result},
    events::Event,
    kind::KubeObject,
    operator::{Monitor, Namespaces, Operator, OperatorError},
    pass::{Cleanup, Done, Retry},
    permission::Rule,
    preview::Preview,
    source::{Source, SourceKey, SourceValue, Waker},
};
