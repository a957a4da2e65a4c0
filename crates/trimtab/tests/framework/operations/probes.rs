//! Readiness and liveness under faults.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::{
        core::v1::ConfigMap,
        rbac::v1::{Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams},
    discovery::Scope,
};
use serde_json::{Value, from_value, json};
use trimtab::{Context, Controller, Done, Monitor, Watch};
use trimtab_cluster::{Cluster, Fault, Match, Verb, install_crd};

use super::{
    converter,
    kit::{grant, mirror, operator, own_cluster, until_reconciled},
};
use crate::support::{Notes, Rig, Running, Widget, config_map, eventually, in_time};

const PROMISED: Duration = Duration::from_secs(60);

/// One test, because each case is mostly a wait.
#[tokio::test]
async fn the_probes_tell_every_fault_within_a_minute_and_nothing_else() {
    let (cluster, to_freeze) = tokio::join!(own_cluster(), own_cluster());
    tokio::join!(
        Box::pin(the_connection_goes_silent(&cluster)),
        Box::pin(etcd_freezes(&to_freeze)),
        Box::pin(access_is_revoked(&cluster)),
        Box::pin(the_crd_is_deleted(&cluster)),
        Box::pin(the_version_is_withdrawn(&cluster)),
        Box::pin(the_conversion_webhook_is_down(&cluster)),
        Box::pin(a_mapper_hangs(&cluster)),
        Box::pin(routine_reconnects_never_show(&cluster)),
        Box::pin(rest_costs_two_requests_per_watch_and_round(&cluster)),
    );
}

/// Call as the fault begins.
async fn expect_unready(operator: &Running, fault: &str, kind: &str, cause: &str) {
    let began = Instant::now();
    let says_so = |line: &str| line.starts_with(kind) && line.contains(cause);
    eventually(async || match operator.monitor.readiness() {
        Err(problems) if problems.lines().any(says_so) => Ok(()),
        other => Err((fault, other)),
    })
    .await;
    println!("{fault}: unready after {:.1?}: {:?}", began.elapsed(), operator.monitor.readiness());
    assert!(began.elapsed() < PROMISED, "{fault} took {:?} to show", began.elapsed());
    assert_eq!(operator.monitor.liveness(), Ok(()), "a restart would not help");
}

async fn expect_recovery(operator: &Running, fault: &str) {
    let began = Instant::now();
    eventually(async || operator.monitor.readiness().map_err(|problems| (fault, problems))).await;
    println!("{fault}: ready again after {:.1?}", began.elapsed());
}

async fn the_connection_goes_silent(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let operator = rig.run(mirror(&Notes::default())).await;
    let silence = rig.proxy.inject(Match::any(), Fault::swallow());
    rig.create(Widget::with("unseen", "")).await;
    expect_unready(&operator, "silence", "Widget (test.trimtab.rs/v1)", "").await;
    assert!(operator.sum_of("trimtab_watch_staleness_seconds{kind=\"Widget\"") > 30.0);
    assert_eq!(operator.sum_of("trimtab_watch_ready{kind=\"Widget\""), 0.0);

    drop(silence);
    expect_recovery(&operator, "silence").await;
    until_reconciled(&rig, "unseen").await;
}

async fn etcd_freezes(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let operator = rig.run(mirror(&Notes::default())).await;
    let frozen = cluster.freeze_etcd().unwrap();
    expect_unready(&operator, "frozen etcd", "Widget (test.trimtab.rs/v1)", "failing: ").await;

    drop(frozen);
    expect_recovery(&operator, "frozen etcd").await;
    rig.create(Widget::with("a", "")).await;
    until_reconciled(&rig, "a").await;
}

async fn access_is_revoked(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    tokio::join!(grant(&rig, "limited", "widgets"), grant(&rig, "limited", "configmaps"));
    let client = Client::try_from(cluster.config_for("limited")).unwrap();
    let operator = Running::new(operator(mirror(&Notes::default())).namespace(&rig.namespace), client);
    operator.settled().await;

    tokio::join!(rig.delete::<RoleBinding>("configmaps"), rig.delete::<Role>("configmaps"));
    expect_unready(&operator, "revoked access", "ConfigMap (v1)", "forbidden: ").await;
    assert_eq!(operator.monitor.readiness().unwrap_err().lines().count(), 1, "Widgets can still be seen");

    grant(&rig, "limited", "configmaps").await;
    expect_recovery(&operator, "revoked access").await;
}

/// The kind `Thing` in a group of its own, stored as v1 and watched as v2.
struct Things {
    rig: Rig,
    group: &'static str,
    conversion: Value,
    passes: Notes,
}

impl Things {
    async fn start(cluster: &Cluster, group: &'static str, conversion: Value) -> (Self, Running) {
        let things = Self { rig: Rig::on(cluster).await, group, conversion, passes: Notes::default() };
        things.install(true).await;
        things.create("first").await;
        let passes = things.passes.clone();
        let note = async move |thing: &DynamicObject, _: &Context<DynamicObject>| {
            passes.push(thing.name_any());
            Ok(Done::new())
        };
        let watch = Watch::untyped(things.resource("v2"), Scope::Namespaced);
        let operator = things.rig.run(Controller::on(watch, "things", note)).await;
        assert_eq!(things.passes.take(), ["first"]);
        (things, operator)
    }

    fn resource(&self, version: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, version, "Thing"))
    }

    async fn install(&self, serve_v2: bool) {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name, served| json!({"name": name, "served": served, "storage": name == "v1", "schema": schema});
        let spec = json!({
            "group": self.group,
            "names": {"kind": "Thing", "plural": "things"},
            "scope": "Namespaced",
            "versions": [version("v1", true), version("v2", serve_v2)],
            "conversion": self.conversion,
        });
        let crd = json!({"metadata": {"name": format!("things.{}", self.group)}, "spec": spec});
        install_crd(&self.rig.client, &from_value(crd).unwrap()).await.unwrap();
    }

    async fn create(&self, name: &str) {
        let stored = self.resource("v1");
        let api = Api::<DynamicObject>::namespaced_with(self.rig.client.clone(), &self.rig.namespace, &stored);
        api.create(&PostParams::default(), &DynamicObject::new(name, &stored)).await.unwrap();
    }

    /// The recovered operator runs one pass, for the object that it has not seen.
    async fn expect_only(&self, operator: &Running, name: &str) {
        operator.settled().await;
        assert_eq!(self.passes.take(), [name]);
    }
}

async fn the_crd_is_deleted(cluster: &Cluster) {
    let (things, operator) = Things::start(cluster, "deleted.test", json!({"strategy": "None"})).await;
    let crds = Api::<CustomResourceDefinition>::all(things.rig.client.clone());
    crds.delete("things.deleted.test", &DeleteParams::default()).await.unwrap();
    expect_unready(&operator, "deleted CRD", "Thing (deleted.test/v2)", "not served").await;
    eventually(async || crds.get_opt("things.deleted.test").await.unwrap().map_or(Ok(()), Err)).await;

    things.install(true).await;
    things.create("second").await;
    expect_recovery(&operator, "deleted CRD").await;
    things.expect_only(&operator, "second").await;
}

async fn the_version_is_withdrawn(cluster: &Cluster) {
    let (things, operator) = Things::start(cluster, "withdrawn.test", json!({"strategy": "None"})).await;
    things.install(false).await;
    expect_unready(&operator, "withdrawn version", "Thing (withdrawn.test/v2)", "not served").await;

    things.create("second").await;
    things.install(true).await;
    expect_recovery(&operator, "withdrawn version").await;
    things.expect_only(&operator, "second").await;
}

async fn the_conversion_webhook_is_down(cluster: &Cluster) {
    let (converter, conversion) = converter::start().await;
    let (things, operator) = Things::start(cluster, "converted.test", conversion).await;
    converter.set_down(true);
    things.create("second").await;
    expect_unready(&operator, "conversion down", "Thing (converted.test/v2)", "conversion webhook").await;

    converter.set_down(false);
    expect_recovery(&operator, "conversion down").await;
    things.expect_only(&operator, "second").await;
}

async fn a_mapper_hangs(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let hanging = Watch::new().maps(move |_: &ConfigMap| released.lock().unwrap().recv().ok().map(|()| "nobody"));
    let operator = operator(mirror(&Notes::default()).watch(hanging)).namespace(&rig.namespace);

    // The mapper blocks the operator's thread, so that cannot be the test's.
    let (monitor, config, (_stop, stopped)) =
        (operator.monitor(), cluster.config(), tokio::sync::oneshot::channel::<()>());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { operator.run(config.try_into().unwrap(), async { _ = stopped.await }).await })
    });
    eventually(async || monitor.readiness()).await;

    let began = Instant::now();
    rig.create(config_map("trigger", "")).await;
    let wedged = |monitor: &Monitor| monitor.liveness().err().filter(|why| why.contains("the watch of ConfigMap"));
    let problems = eventually(async || wedged(&monitor).ok_or("alive")).await;
    println!("hung mapper: not live after {:.1?}", began.elapsed());
    assert!(problems.contains("wedged") && monitor.readiness().is_err(), "{problems}");

    drop(release);
    eventually(async || monitor.readiness()).await;
}

/// Probes all the while that `work` runs.
async fn always_ready(operator: &Running, work: impl Future<Output = ()>) {
    let probe = async {
        while operator.monitor.readiness().is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = in_time(work) => {}
        () = probe => panic!("it flapped: {:?}", operator.monitor),
    }
}

async fn routine_reconnects_never_show(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let operator = rig.run(mirror(&Notes::default())).await;
    let watches = Match::verb(Verb::Watch).resource("widgets").query_contains("timeoutSeconds");
    let reconnect = async {
        for round in 0..30 {
            rig.proxy.clear_log();
            let _reset =
                (round % 3 == 1).then(|| rig.proxy.inject(Match::any().resource("widgets"), Fault::reset().times(1)));
            if round % 3 == 2 {
                rig.proxy.force_relist(&watches);
            } else {
                rig.proxy.cut_watches(&watches);
            }
            rig.proxy.wait_for(&watches, 1).await;
            // Together the rounds must outlast the grace period.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    always_ready(&operator, reconnect).await;
}

async fn rest_costs_two_requests_per_watch_and_round(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let operator = rig.run(mirror(&Notes::default())).await;
    let (widgets, watches) = (Match::any().resource("widgets"), Match::verb(Verb::Watch).resource("widgets"));
    rig.proxy.clear_log();
    always_ready(&operator, rig.proxy.wait_for(&watches, 2)).await;

    let requests = rig.proxy.requests(&widgets);
    assert_eq!(
        requests.iter().map(|request| request.verb).collect::<Vec<_>>(),
        [[Verb::List, Verb::Watch]; 2].concat()
    );
    assert!(
        requests[2].query.contains("limit=1") && requests[2].started - requests[0].started > Duration::from_secs(24)
    );
}

#[tokio::test]
async fn the_users_checks_count_and_a_stopped_operator_passes_neither_probe() {
    let (rig, failing) = (Rig::new().await, Arc::new(Mutex::new("")));
    let check = |name: &'static str| {
        let failing = failing.clone();
        move || if *failing.lock().unwrap() == name { Err("broken".to_owned()) } else { Ok(()) }
    };
    let checked = operator(mirror(&Notes::default()));
    let operator = rig.spawn(checked.readiness_check("vault", check("vault")).liveness_check("pool", check("pool")));
    operator.settled().await;
    let monitor = operator.monitor.clone();

    *failing.lock().unwrap() = "vault";
    assert_eq!((monitor.readiness(), monitor.liveness()), (Err("vault: broken".into()), Ok(())));
    *failing.lock().unwrap() = "pool";
    assert_eq!((monitor.readiness(), monitor.liveness()), (Err("pool: broken".into()), Err("pool: broken".into())));

    *failing.lock().unwrap() = "";
    operator.stop().await;
    assert!(monitor.readiness().is_err() && monitor.liveness().is_err());
}
