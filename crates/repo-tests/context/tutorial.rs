//! What the generated project has in scope, once its resource has been edited.

#[path = "greeter/main.rs"]
mod program;

pub(crate) use k8s_openapi::api::apps::v1::Deployment;
pub(crate) use serde_json::json;
pub(crate) use trimtab::testing::Harness;

pub(crate) use self::program::*;
