//! Declarations that cannot work.

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Controller, Operator, Watch};
use trimtab_cluster::Match;

use super::{copy, mirror, operator};
use crate::support::{Notes, Rig, Widget, eventually, in_time};

fn plain() -> Operator {
    operator(mirror(&Notes::default()))
}

fn watching(watch: Watch<k8s_openapi::api::core::v1::Secret>) -> Operator {
    operator(mirror(&Notes::default()).watch(watch))
}

#[tokio::test]
async fn a_bad_scope_fails_at_the_start_and_is_named() {
    let rig = Rig::new().await;
    let red = || Watch::<Widget>::new().labels("team=red");
    let cases = [
        (plain().selector("team in red"), "team in red"),
        (plain().selector("a b=c"), "a b=c"),
        (plain().namespace_selector("=x"), "=x"),
        (plain().namespace("Team_A"), "Team_A"),
        (watching(Watch::new().labels("app=a/b")), "app=a/b"),
        (watching(Watch::new().fields("type")), "\"type\""),
        (watching(Watch::new().namespace("")), "\"\" is not a valid namespace"),
        (watching(Watch::new().cluster("nowhere")), "nowhere"),
        (watching(Watch::new().transform(|_| ()).owned()), "cannot write Secret and transform it"),
        (operator(mirror(&Notes::default()).watch(Watch::<ConfigMap>::new().labels("a"))), "ConfigMap in two ways"),
        (operator(Controller::on(red(), "red", copy(&Notes::default())).watch(red())), "Widget in two ways"),
        (plain().cluster("edge", async { Err(std::io::Error::other("no such file")) }), "\"edge\": no such file"),
    ];
    for (operator, named) in cases {
        let error = in_time(operator.run(rig.proxy.client().unwrap(), std::future::pending())).await.unwrap_err();
        assert!(error.to_string().contains(named), "{named} is not in: {error}");
    }
    assert_eq!(rig.proxy.count(Match::any()), 0);
    assert!(plain().namespaces().set(["ok", "not ok"]).unwrap_err().to_string().contains("\"not ok\""));
}

#[tokio::test]
async fn a_field_that_the_server_cannot_select_by_is_named_and_the_operator_is_never_ready() {
    let rig = Rig::new().await;
    let operator = rig.spawn(watching(Watch::new().fields("data.colour=red")));
    eventually(async || match operator.monitor.readiness() {
        Err(problems) if problems.contains("field label not supported: data.colour") => Ok(()),
        other => Err(other),
    })
    .await;
}
