use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use trimtab_cluster::{Match, Verb};

use super::{Rig, Watch};
use crate::support::{create, exists};

#[tokio::test]
async fn responses_and_events_are_rewritten_while_the_guard_lives() {
    let rig = Rig::new("rewrite-responses").await;
    let mut watch = Watch::from_now(&rig.proxied).await;
    let guards = [
        rig.proxy.rewrite(Match::writes(), |map| map["metadata"]["resourceVersion"] = json!("not a number")),
        rig.proxy.rewrite(Match::verb(Verb::Watch), |event| event["object"]["metadata"]["name"] = json!("renamed")),
    ];
    assert_eq!(create(&rig.proxied, "a").await.unwrap().resource_version().unwrap(), "not a number");
    assert_eq!(watch.next().await, "renamed");

    drop(guards);
    create(&rig.proxied, "b").await.unwrap().resource_version().unwrap().parse::<u64>().unwrap();
    assert_eq!(watch.next().await, "b");
}

#[tokio::test]
async fn queries_and_bodies_are_rewritten_but_logged_as_sent() {
    let rig = Rig::new("rewrite-requests").await;
    create(&rig.direct, "other").await.unwrap();
    let _guard = rig.proxy.rewrite_requests(Match::any(), |query, body| match body {
        Some(map) => map["metadata"]["name"] = json!("a-longer-name"),
        None => query.push_str("&fieldSelector=metadata.name%3Dother"),
    });

    create(&rig.proxied, "a").await.unwrap();
    assert!(exists(&rig.direct, "a-longer-name").await);
    assert_eq!(rig.proxy.count(Match::writes().name("a")), 1);
    assert_eq!(rig.proxied.list(&ListParams::default()).await.unwrap().items.len(), 1);
}
