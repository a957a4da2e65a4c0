//! What the generated project has in scope.

pub(crate) use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
pub(crate) use serde_json::json;
pub(crate) use trimtab::{Context, Controller, Done, Operator, Result, testing::Harness};

#[derive(Clone, Debug, kube::CustomResource, serde::Deserialize, schemars::JsonSchema, serde::Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
pub(crate) struct GreetingSpec {
    pub(crate) message: String,
    pub(crate) replicas: Option<i32>,
}

pub(crate) async fn reconcile(_: &Greeting, _: &Context<Greeting>) -> Result<Done> {
    unimplemented!()
}

pub(crate) fn operator() -> Operator {
    unimplemented!()
}
