//! An operator that keeps a ConfigMap for each `{{kind}}`.

mod resource;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Context, Controller, Done, Operator, Result};

use crate::resource::{{kind}};

/// Says what should exist. It runs when something that it looked at has changed.
async fn reconcile(primary: &{{kind}}, cx: &Context<{{kind}}>) -> Result<Done> {
    // A child gets its primary's name and namespace unless it has its own.
    let content = ConfigMap {
        data: Some([("message".into(), primary.spec.message.clone())].into()),
        ..Default::default()
    };
    cx.apply(content).await?;
    Ok(Done::new())
}

/// The declarations give the watches and the role. The names are stored in the cluster, so keep them.
fn operator() -> Operator {
    let controller = Controller::new("{{project-name | kebab_case}}", reconcile).owns::<ConfigMap>();
    Operator::new("{{project-name | kebab_case}}").controller(controller)
}

fn main() -> ExitCode {
    operator().main()
}
