//! Features whose cost lies in how many primaries or watches there are. The ConfigMaps are the primaries.

use std::{hint::black_box, time::Duration};

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use shared::Passes;
use tokio::time::sleep;
use trimtab::{Context, Controller, Done, Monitor, Operator, Reconciler, Source};

use crate::stage::{LONG_ENOUGH, Stage, config_map, cpu, report, time_each, until};

struct ReadsOne(Passes);

impl Reconciler<ConfigMap> for ReadsOne {
    async fn reconcile(&self, _: &ConfigMap, cx: &Context<ConfigMap>) -> trimtab::Result<Done> {
        cx.require::<ConfigMap>("item-0").await?;
        self.0.add();
        Ok(Done::new())
    }
}

/// From one edit until every reader has run, for each reader.
pub(crate) async fn readers_of_one(stage: &Stage) -> Result<()> {
    let passes = Passes::default();
    let operator = stage.operator().controller(Controller::new("readers", ReadsOne(passes.clone())));
    let measure = async |monitor: &Monitor| {
        monitor.settled().await;
        let (before, mut edits) = (cpu()?, 0);
        while cpu()? - before < LONG_ENOUGH {
            edits += 1;
            let all = passes.get() + stage.size as u64;
            let edit = Patch::Merge(config_map("item-0".into(), 200 + edits % 2 * 100));
            stage.config_maps().patch("item-0", &PatchParams::default(), &edit).await?;
            until(&passes, all).await;
        }
        report("wake-each-reader", stage.size, cpu()? - before, edits * stage.size);
        time_calls("scrape-by-primaries", stage.size, || monitor.metrics())
    };
    stage.during(operator, measure).await
}

struct Polls(Source<String, u8>);

impl Reconciler<ConfigMap> for Polls {
    async fn reconcile(&self, item: &ConfigMap, cx: &Context<ConfigMap>) -> trimtab::Result<Done> {
        cx.read(&self.0, item.name_any()).await?;
        Ok(Done::new())
    }
}

/// One poll that finds nothing new, with a key for each primary.
pub(crate) async fn pollers(stage: &Stage) -> Result<()> {
    let polls = Passes::default();
    let counted = polls.clone();
    let source = Source::poll_each("polls", Duration::from_millis(200), async move |_| {
        counted.add();
        Ok(Some(1))
    });
    let operator = stage.operator().controller(Controller::new("pollers", Polls(source.clone())).source(&source));
    let measure = async |monitor: &Monitor| {
        monitor.settled().await;
        time_each("poll-each-key", stage.size, &polls, 0).await
    };
    stage.during(operator, measure).await
}

/// From the start until ready, for each namespace, and then a probe and a scrape.
pub(crate) async fn namespaces(stage: &Stage, count: usize) -> Result<()> {
    let mut operator = Operator::new("width").controller(Controller::new("idle", ReadsOne(Passes::default())));
    for name in (0..count).map(|nth| format!("{}-{nth}", stage.namespace)) {
        stage.add_namespace(&name).await?;
        operator = operator.namespace(name);
    }
    let before = cpu()?;
    let measure = async |monitor: &Monitor| {
        while monitor.readiness().is_err() {
            sleep(Duration::from_millis(100)).await;
        }
        report("watch-each-namespace", count, cpu()? - before, count);
        time_calls("probe-by-namespaces", count, || monitor.readiness())?;
        time_calls("scrape-by-namespaces", count, || monitor.metrics())?;
        monitor.readiness().map_err(|problems| anyhow!(problems))
    };
    stage.during(operator, measure).await
}

fn time_calls<T>(feature: &str, size: usize, call: impl Fn() -> T) -> Result<()> {
    let (before, mut calls) = (cpu()?, 0);
    while cpu()? - before < LONG_ENOUGH {
        // Ever more at a time, so that reading the clock is not what gets measured.
        (0..=calls).for_each(|_| drop(black_box(call())));
        calls = 2 * calls + 1;
    }
    report(feature, size, cpu()? - before, calls);
    Ok(())
}
