//! A kind that moves from `v1` to `v2`. A CRD is the whole cluster's, so only one test uses it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use trimtab::{Context, Controller, Done, Operator, Result, webhook::Conversion};
use trimtab_cluster::install_crd;

use super::message;
use crate::support::{Notes, Rig, eventually};

mod v1 {
    #[derive(Clone, Debug, kube::CustomResource, serde::Deserialize, schemars::JsonSchema, serde::Serialize)]
    #[kube(group = "test.trimtab.rs", version = "v1", kind = "Upstream", namespaced)]
    pub(super) struct Spec {
        pub(super) address: String,
    }
}

mod v2 {
    #[derive(Clone, Debug, kube::CustomResource, serde::Deserialize, schemars::JsonSchema, serde::Serialize)]
    #[kube(group = "test.trimtab.rs", version = "v2", kind = "Upstream", namespaced)]
    pub(super) struct Spec {
        pub(super) host: String,
        pub(super) port: u16,
    }
}

impl TryFrom<v1::Upstream> for v2::Upstream {
    type Error = &'static str;

    fn try_from(old: v1::Upstream) -> Result<Self, Self::Error> {
        let (host, port) = old.spec.address.split_once(':').ok_or("the address has no port")?;
        Ok(Self::new(&old.name_any(), v2::Spec { host: host.into(), port: port.parse().unwrap() }))
    }
}

impl From<v2::Upstream> for v1::Upstream {
    fn from(new: v2::Upstream) -> Self {
        Self { spec: v1::Spec { address: format!("{}:{}", new.spec.host, new.spec.port) }, metadata: new.metadata }
    }
}

#[tokio::test]
async fn stored_objects_move_from_v1_to_v2() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let upstream = |name, address: &str| v1::Upstream::new(name, v1::Spec { address: address.into() });
    let (crds, name) = (Api::<CustomResourceDefinition>::all(rig.client.clone()), v1::Upstream::crd_name());
    install_crd(&rig.client, &v1::Upstream::crd()).await.unwrap();
    let mut stored = upstream("a", "shop:80");
    stored.labels_mut().insert("kept".into(), "yes".into());
    rig.create(stored).await;

    // The new release. Its cache cannot sync until its own webhook converts what is stored.
    let log = notes.clone();
    let note = move |upstream: &v2::Upstream, _: &Context<v2::Upstream>| {
        log.push(format!("{} {} {:?}", upstream.spec.host, upstream.spec.port, upstream.labels()));
        async { Ok(Done::new()) }
    };
    let operator = Operator::new("test")
        .controller(Controller::new("upstreams", note))
        .conversion(Conversion::<v2::Upstream>::new().version::<v1::Upstream>())
        .webhook_serving(rig.serving());
    let [mut crd] = <[_; 1]>::try_from(operator.crds()).unwrap();
    // In place of a Service, which would have the API server look its name up.
    let nowhere = json!({"url": format!("https://{}", super::free_address())});
    crd.spec.conversion.as_mut().unwrap().webhook.as_mut().unwrap().client_config =
        serde_json::from_value(nowhere).ok();
    crds.patch(name, &PatchParams::default(), &Patch::Merge(&crd)).await.unwrap();
    let running = rig.spawn(operator);
    running.settled().await;
    assert_eq!(notes.take(), [r#"shop 80 {"kept": "yes"}"#]);

    rig.create(upstream("b", "mail:25")).await;
    assert_eq!(rig.get::<v2::Upstream>("b").await.unwrap().spec.port, 25);
    assert_eq!(rig.get::<v1::Upstream>("b").await.unwrap().spec.address, "mail:25");
    for (address, cause) in
        [("portless", "from test.trimtab.rs/v1 to test.trimtab.rs/v2: the address has no port"), ("a:b", "panicked")]
    {
        let refusal = message(rig.api().create(&Default::default(), &upstream("c", address)).await.unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }

    // The steps of the manual: rewrite every object, and then retire the version.
    for name in ["a", "b"] {
        rig.patch::<v2::Upstream>(name, json!({})).await;
    }
    let retire = Patch::Merge(json!({"status": {"storedVersions": ["v2"]}}));
    crds.patch_status(name, &PatchParams::default(), &retire).await.unwrap();
    running.stop().await;
    let last = json!({"spec": {"versions": v2::Upstream::crd().spec.versions, "conversion": null}});
    crds.patch(name, &PatchParams::default(), &Patch::Merge(last)).await.unwrap();

    eventually(async || rig.api::<v1::Upstream>().list(&ListParams::default()).await.err().ok_or("v1 is served")).await;
    let left = eventually(async || rig.api::<v2::Upstream>().list(&ListParams::default()).await).await;
    let left: Vec<_> = left.iter().map(|it| (&*it.spec.host, it.spec.port, it.labels().len())).collect();
    assert_eq!(left, [("shop", 80, 1), ("mail", 25, 0)]);
}
