use futures::StreamExt;
use kube::api::{ListParams, WatchParams};
use trimtab_cluster::Match;

use super::{Rig, Watch, about, list_version};
use crate::support::{create, object, soon, stalls};

#[tokio::test]
async fn paused_events_come_later_and_in_order() {
    let rig = Rig::new("watch-pause").await;
    let maps = Match::any().resource("configmaps");
    let _unrelated = rig.proxy.pause_watches(Match::any().resource("secrets"));
    let earlier = Watch::from_now(&rig.proxied).await;
    let paused = rig.proxy.pause_watches(&maps);
    let later = Watch::from_now(&rig.proxied).await;

    create(&rig.direct, "a").await.unwrap();
    // Large enough to come in several chunks.
    let large = object(serde_json::json!({ "metadata": { "name": "b" }, "data": { "k": "x".repeat(500_000) } }));
    rig.direct.create(&Default::default(), &large).await.unwrap();
    soon(paused.buffered(about("b"))).await;
    assert!(stalls(rig.proxy.delivered(&maps, |_| true)).await);

    drop(paused);
    soon(rig.proxy.delivered(&maps, about("b"))).await;
    for mut watch in [earlier, later] {
        assert_eq!([watch.next().await, watch.next().await], ["a", "b"]);
    }
}

#[tokio::test]
async fn a_cut_discards_the_buffer_and_the_watch_can_resume() {
    let rig = Rig::new("watch-cut").await;
    let version = list_version(&rig.proxied).await;
    let mut watch = Watch::since(&rig.proxied, &version).await;
    let paused = rig.proxy.pause_watches(Match::any());
    create(&rig.direct, "a").await.unwrap();
    soon(paused.buffered(about("a"))).await;

    rig.proxy.cut_watches(Match::any());
    assert_eq!(watch.next().await, "end");
    drop(paused);
    assert_eq!(Watch::since(&rig.proxied, &version).await.next().await, "a");
}

#[tokio::test]
async fn a_forced_relist_expires_watches_until_their_list_comes() {
    let rig = Rig::new("watch-relist").await;
    let version = list_version(&rig.proxied).await;
    let mut watch = Watch::since(&rig.proxied, &version).await;
    let paused = rig.proxy.pause_watches(Match::any());
    create(&rig.direct, "lost").await.unwrap();
    soon(paused.buffered(about("lost"))).await;

    rig.proxy.force_relist(Match::any().resource("configmaps"));
    drop(paused);
    assert_eq!([watch.next().await, watch.next().await], ["410", "end"]);
    rig.proxied.list(&ListParams::default().labels("another=collection")).await.unwrap();
    assert_eq!(Watch::since(&rig.proxied, &version).await.next().await, "410");

    let mut watch = Watch::from_now(&rig.proxied).await;
    create(&rig.direct, "seen").await.unwrap();
    assert_eq!(watch.next().await, "seen");
}

#[tokio::test]
async fn a_watch_ends_when_the_server_ends_it() {
    let rig = Rig::new("watch-timeout").await;
    let params = WatchParams::default().timeout(1).disable_bookmarks();
    assert_eq!(Watch(rig.proxied.watch(&params, "0").await.unwrap().boxed()).next().await, "end");
}

#[tokio::test]
async fn dropping_the_proxy_breaks_its_connections_and_removes_its_files() {
    let Rig { proxy, proxied, .. } = Rig::new("watch-drop").await;
    let mut watch = Watch::from_now(&proxied).await;
    let kubeconfig = proxy.kubeconfig().to_owned();
    drop(proxy);

    assert!(!matches!(soon(watch.0.next()).await, Some(Ok(_))));
    assert!(!kubeconfig.exists());
}
