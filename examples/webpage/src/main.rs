//! An operator that serves each `WebPage` with nginx.

mod children;
mod page;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
    networking::v1::Ingress,
};
use kube::ResourceExt;
use trimtab::{Cleanup, Context, Controller, Done, Error, Operator, Result};

use self::{
    children::{content, deployment, ingress, service},
    page::WebPage,
};

async fn publish(page: &WebPage, cx: &Context<WebPage>) -> Result<Done> {
    let footer = match &page.spec.footer_from {
        Some(name) => footer_of(&cx.require::<ConfigMap>(name).await?)?, // waits for it, and follows its edits
        None => String::new(),
    };
    cx.apply(content(page, &footer)).await?;
    let server = cx.apply(deployment(page)?).await?;
    cx.apply(service(page)?).await?;

    let ready = server.select(|d| d.status.as_ref()?.ready_replicas); // wakes when this value changes
    cx.status(|status| status.ready_replicas = ready);

    if let Some(host) = &page.spec.host {
        server.ready()?; // ends the pass as waiting: no failure, nothing pruned
        cx.apply(ingress(page, host)?).await?; // pruned once `host` is removed
    }
    Ok(Done::new())
}

/// Stops the traffic before the garbage collector takes the server away.
async fn unpublish(page: &WebPage, cx: &Context<WebPage>) -> Result<Cleanup> {
    cx.remove::<Ingress>(page.name_any()).await
}

fn footer_of(source: &ConfigMap) -> Result<String> {
    let footer = source.data.as_ref().and_then(|data| data.get("footer")).cloned();
    footer.ok_or_else(|| Error::wait(format!("ConfigMap {} has no footer key", source.name_any())).reason("NoFooter"))
}

fn operator() -> Operator {
    let pages = Controller::new("pages", publish)
        .owns::<ConfigMap>()
        .owns::<Deployment>()
        .owns::<Service>()
        .owns::<Ingress>()
        .finalizer("example.com/unpublish", unpublish);
    Operator::new("webpage").controller(pages)
}

fn main() -> ExitCode {
    operator().main()
}
