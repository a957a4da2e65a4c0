//! The rest of the `webpage` example.

#[path = "../../../examples/webpage/src/children.rs"]
mod children;
#[path = "../../../examples/webpage/src/page.rs"]
mod page;

pub(crate) use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
    networking::v1::Ingress,
};
pub(crate) use serde_json::json;
pub(crate) use trimtab::*;

pub(crate) use self::{children::*, page::*};

pub(crate) fn footer_of(_: &ConfigMap) -> Result<String> {
    unimplemented!()
}

pub(crate) async fn publish(_: &WebPage, _: &Context<WebPage>) -> Result<Done> {
    unimplemented!()
}

pub(crate) async fn unpublish(_: &WebPage, _: &Context<WebPage>) -> Result<Cleanup> {
    unimplemented!()
}

pub(crate) fn operator() -> Operator {
    unimplemented!()
}
