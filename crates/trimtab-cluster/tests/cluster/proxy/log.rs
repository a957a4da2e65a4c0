use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use serde_json::json;
use trimtab_cluster::{Match, Proxy, Verb};

use super::{Rig, Watch};
use crate::support::{CLUSTER, create, status_code};

#[tokio::test]
async fn every_verb_is_logged_and_can_be_selected() {
    let Rig { proxy, proxied: api, .. } = Rig::new("log").await;
    let map = create(&api, "a").await.unwrap();
    api.replace("a", &PostParams::default(), &map).await.unwrap();
    let content = json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "k": "needle" } });
    api.patch("a", &PatchParams::default(), &Patch::Merge(&content)).await.unwrap();
    api.patch("a", &PatchParams::apply("a/b"), &Patch::Apply(&content)).await.unwrap();
    api.delete("a", &DeleteParams::default()).await.unwrap();
    api.get_subresource("status", "b").await.unwrap_err();
    Watch::from_now(&api).await;

    let (verbs, codes): (Vec<_>, Vec<_>) =
        proxy.requests(Match::any()).iter().map(|request| (request.verb, request.status.unwrap())).unzip();
    assert_eq!(
        verbs,
        [Verb::Create, Verb::Update, Verb::Patch, Verb::Apply, Verb::Delete, Verb::Get, Verb::List, Verb::Watch]
    );
    assert_eq!(codes, [201, 200, 200, 200, 200, 404, 200, 200]);
    for (matcher, count) in [
        (Match::writes(), 5),
        (Match::any().group("").resource("configmaps").namespace("log"), 8),
        (Match::any().group("apps"), 0),
        (Match::any().namespace("default"), 0),
        (Match::any().name("a"), 5),
        (Match::any().subresource("status"), 1),
        (Match::any().no_subresource(), 7),
        (Match::any().body_contains("needle"), 2),
        (Match::any().query_contains("fieldManager=a/b"), 1),
    ] {
        assert_eq!(proxy.count(&matcher), count, "{matcher:?}");
    }

    proxy.clear_log();
    assert_eq!(proxy.count(Match::any()), 0);
}

#[tokio::test]
async fn the_kubeconfig_file_leads_through_the_proxy_with_its_rights() {
    let proxy = Proxy::start(CLUSTER.config_for("nobody")).await.unwrap();
    let config = Config::try_from(Kubeconfig::read_from(proxy.kubeconfig()).unwrap()).unwrap();
    let maps = Api::<ConfigMap>::all(Client::try_from(config).unwrap());
    assert_eq!(status_code(maps.list(&ListParams::default()).await), Some(403));
    assert_eq!(proxy.count(Match::verb(Verb::List)), 1);
}
