//! `plan` and `explain`.

mod explain;
mod harmless;
mod plan;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use trimtab::Operator;
use trimtab_cluster::{Match, Verb};

use crate::support::{Rig, in_time};

fn secret(name: &str, password: &str) -> Secret {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    Secret { metadata, data: Some([("password".into(), ByteString(password.into()))].into()), ..Default::default() }
}

impl Rig {
    /// The plan for this namespace, with `NS` for its name. Every write that it sends must be a dry run.
    pub(crate) async fn plan(&self, operator: Operator) -> String {
        let operator = operator.namespace(&self.namespace);
        self.proxy.clear_log();
        let plan = in_time(operator.plan(self.proxy.client().unwrap())).await.unwrap();
        for write in self.proxy.requests(Match::writes()) {
            let in_body = write.verb != Verb::Delete || write.json().unwrap()["dryRun"][0] == "All";
            assert!(write.param("dryRun").as_deref() == Some("All") && in_body, "{write:?}");
            assert!(!["events", "leases"].contains(&&*write.resource), "{write:?}");
        }
        plan.to_string().replace(&self.namespace, "NS")
    }
}
