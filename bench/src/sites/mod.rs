//! The workloads on the operator that serves sites. They follow one another on one population.

mod check;
mod shards;

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::ResourceExt;
use serde_json::json;
use shared::{Site, SiteSpec};
use tokio::time::sleep;

use crate::{
    meter::{Meter, memory_at_rest, settle},
    options::{Options, Workload},
    replicas::{Launch, Replicas},
    results::{Figures, Metric, Results, median},
    statuses::Statuses,
    subject::Subject,
    testbed::{Testbed, Writer, for_all},
};

const IDLE_EDITS: usize = 21;

pub(crate) async fn run(options: &Options, subjects: &[Subject], size: usize, results: &mut Results) -> Result<()> {
    if !options.workloads().iter().any(|workload| workload.is_on_sites()) {
        return Ok(());
    }
    let mut bed = Testbed::start(size).await?;
    for_all(0..size, async |site| create(&bed, site).await).await?;
    let unserved = bed.cluster.snapshot()?;

    for subject in options.rounds(subjects).flatten() {
        let launch = Launch::one(subject, "sites");
        if options.workloads().iter().any(|workload| workload.is_on_sites() && !workload.is_on_shards()) {
            bed.restore(&unserved).await?;
            results.record(subject, size, Chain { bed: &bed, launch, size }.run(options).await);
        }
        if subject == Subject::Trimtab && options.workloads().iter().any(|workload| workload.is_on_shards()) {
            bed.restore(&unserved).await?;
            results.record(subject, size, Chain { bed: &bed, launch, size }.shards().await);
        }
    }
    Ok(())
}

fn name(site: usize) -> String {
    format!("site-{site:05}")
}

fn page(name: &str, edition: &str) -> String {
    format!("<!doctype html><title>{name}</title><h1>Welcome to {name}</h1><p>This is the {edition} edition.</p>")
}

async fn create(bed: &Testbed, site: usize) -> Result<()> {
    let spec = SiteSpec { html: page(&name(site), "first"), replicas: 1 + (site % 3) as i32 };
    bed.home::<Site>().create(&Site::new(&name(site), spec)).await
}

/// One subject's way through the workloads.
struct Chain<'a> {
    bed: &'a Testbed,
    launch: Launch,
    size: usize,
}

impl Chain<'_> {
    async fn run(&self, options: &Options) -> Result<Vec<(Workload, Figures)>> {
        let mut measured = Vec::new();
        let mut keep = async |workload: Workload, figures: Result<Figures>| {
            measured.push((workload, figures.context(workload)?));
            check::converged(self.bed, self.size).await.with_context(|| format!("after {workload}"))
        };

        let (mut operator, figures) = self.create().await.context(Workload::Create)?;
        keep(Workload::Create, Ok(figures)).await?;
        if options.wants(Workload::Restart) {
            keep(Workload::Restart, self.restart(&mut operator).await).await?;
        }
        if options.wants(Workload::Edit) {
            keep(Workload::Edit, self.edit(&mut operator).await).await?;
        }
        if options.wants(Workload::Churn) {
            keep(Workload::Churn, self.churn(&mut operator, options.updates).await).await?;
        }
        if options.wants(Workload::LatencyIdle) {
            keep(Workload::LatencyIdle, self.latency_when_idle(&mut operator).await).await?;
        }
        if options.wants(Workload::LatencyBacklog) {
            keep(Workload::LatencyBacklog, self.latency_behind_backlog(&mut operator).await).await?;
        }
        self.disturb(&mut operator).await.context("repairing drift")?;

        if [Workload::Deleted, Workload::Refilled, Workload::Fresh].into_iter().any(|it| options.wants(it)) {
            measured.push((Workload::Deleted, self.delete_all(&mut operator).await.context(Workload::Deleted)?));
        }
        if options.wants(Workload::Refilled) {
            measured.push((Workload::Refilled, self.refill(&mut operator).await.context(Workload::Refilled)?));
            self.delete_all(&mut operator).await.context(Workload::Refilled)?;
        }
        if options.wants(Workload::Fresh) {
            operator.kill();
            measured.push((Workload::Fresh, self.fresh().await.context(Workload::Fresh)?));
        }
        Ok(measured)
    }

    async fn create(&self) -> Result<(Replicas, Figures)> {
        let mut progress = Progress::from_now(self.bed).await?;
        let (meter, mut operator) = Meter::launch(self.bed, self.launch)?;
        operator.until("every status", progress.reach(self.size)).await?;
        meter.finish(&mut operator).await.map(|figures| (operator, figures))
    }

    async fn restart(&self, operator: &mut Replicas) -> Result<Figures> {
        operator.kill();
        let meter;
        (meter, *operator) = Meter::launch(self.bed, self.launch)?;
        meter.until_passes(operator, self.size as u64).await?;
        meter.finish(operator).await
    }

    async fn edit(&self, operator: &mut Replicas) -> Result<Figures> {
        let mut progress = Progress::from_now(self.bed).await?;
        let meter = Meter::attach(self.bed, operator)?;
        operator.until("every status", try_join(self.edit_all("second"), progress.reach(self.size))).await?;
        meter.finish(operator).await
    }

    async fn churn(&self, operator: &mut Replicas, updates: usize) -> Result<Figures> {
        let meter = Meter::attach(self.bed, operator)?;
        for_all(0..updates, async |update| {
            let (name, note) = (name(update / 3 % self.size), format!("update {update}"));
            let annotated = || json!({"metadata": {"annotations": {check::NOTE: note}}});
            match update % 3 {
                0 => self.bed.home::<ConfigMap>().patch(&name, &annotated()).await,
                1 => self.bed.home::<Service>().patch(&name, &annotated()).await,
                _ => {
                    let condition = json!({"type": "Progressing", "status": "True", "message": note});
                    self.bed
                        .home::<Deployment>()
                        .patch_status(&name, &json!({"status": {"conditions": [condition]}}))
                        .await
                }
            }
        })
        .await?;
        let figures = meter.finish(operator).await?;
        check::notes_kept(self.bed, updates.div_ceil(3).min(self.size)).await?;
        Ok(figures)
    }

    async fn latency_when_idle(&self, operator: &mut Replicas) -> Result<Figures> {
        let mut progress = Progress::from_now(self.bed).await?;
        let mut delays = Vec::new();
        for edit in 0..IDLE_EDITS {
            let (name, edition) = (name(edit % self.size), format!("idle {edit}"));
            delays.push(operator.until("a status", self.time_edit(&name, &edition, &mut progress)).await?);
            // A pass that the last edit's echo set off must not be in the way of the next.
            sleep(Duration::from_millis(50)).await;
        }
        Ok(vec![(Metric::Wall, median(&delays))])
    }

    /// Every site is edited while the operator is down. The first that it finishes is then edited again.
    async fn latency_behind_backlog(&self, operator: &mut Replicas) -> Result<Figures> {
        operator.kill();
        self.edit_all("third").await?;
        let mut progress = Progress::from_now(self.bed).await?;
        *operator = Replicas::start(self.bed, self.launch)?;
        let first = operator.until("the first status", progress.next()).await?.name_any();
        let delay = operator.until("a status", self.time_edit(&first, "urgent", &mut progress)).await?;
        operator.until("every status", progress.reach(self.size)).await?;
        settle(self.bed, operator).await?;
        Ok(vec![(Metric::Wall, delay)])
    }

    /// Not measured. A subject that saved work by not looking at its children fails here.
    async fn disturb(&self, operator: &mut Replicas) -> Result<()> {
        let site = |nth: usize| name(nth % self.size);
        let mut progress = Progress::from_now(self.bed).await?;
        self.bed.home::<ConfigMap>().patch(&site(0), &json!({"data": {"index.html": "defaced"}})).await?;
        self.bed.home::<Deployment>().patch(&site(1), &json!({"spec": {"replicas": 9}})).await?;
        self.bed.home::<Service>().delete(&site(2)).await?;
        self.bed
            .home::<Deployment>()
            .patch_status(&site(3), &json!({"status": {"replicas": 1, "readyReplicas": 1}}))
            .await?;
        operator.until("readyReplicas", progress.next()).await?;
        settle(self.bed, operator).await?;
        check::converged(self.bed, self.size).await
    }

    /// No garbage collector runs, so the driver does its work.
    async fn delete_all(&self, operator: &mut Replicas) -> Result<Figures> {
        let delete = async |writer: Writer| for_all(0..self.size, async |site| writer.delete(&name(site)).await).await;
        delete(self.bed.home::<Site>()).await?;
        settle(self.bed, operator).await?;
        delete(self.bed.home::<ConfigMap>()).await?;
        delete(self.bed.home::<Deployment>()).await?;
        delete(self.bed.home::<Service>()).await?;
        let figures = memory_at_rest(self.bed, operator).await?;
        check::converged(self.bed, 0).await?;
        Ok(figures)
    }

    async fn refill(&self, operator: &mut Replicas) -> Result<Figures> {
        let mut progress = Progress::from_now(self.bed).await?;
        let create_all = for_all(0..self.size, async |site| create(self.bed, site).await);
        operator.until("every status", try_join(create_all, progress.reach(self.size))).await?;
        memory_at_rest(self.bed, operator).await
    }

    async fn fresh(&self) -> Result<Figures> {
        let mut progress = Progress::from_now(self.bed).await?;
        create(self.bed, 0).await?;
        let mut operator = Replicas::start(self.bed, self.launch)?;
        operator.until("a status", progress.next()).await?;
        memory_at_rest(self.bed, &mut operator).await
    }

    async fn edit_all(&self, edition: &str) -> Result<()> {
        for_all(0..self.size, async |site| self.publish(&name(site), edition).await).await
    }

    async fn publish(&self, name: &str, edition: &str) -> Result<()> {
        self.bed.home::<Site>().patch(name, &json!({"spec": {"html": page(name, edition)}})).await
    }

    async fn time_edit(&self, name: &str, edition: &str, progress: &mut Progress) -> Result<f64> {
        let (html, start) = (page(name, edition), Instant::now());
        self.publish(name, edition).await?;
        while progress.next().await?.spec.html != html {}
        Ok(start.elapsed().as_secs_f64())
    }
}

/// The sites whose status has caught up.
struct Progress {
    statuses: Statuses<Site>,
    done: HashSet<String>,
}

impl Progress {
    async fn from_now(bed: &Testbed) -> Result<Self> {
        Ok(Self { statuses: Statuses::from_now(bed).await?, done: HashSet::new() })
    }

    async fn next(&mut self) -> Result<Site> {
        let site = self.statuses.next().await?;
        self.done.insert(site.name_any());
        Ok(site)
    }

    async fn reach(&mut self, sites: usize) -> Result<()> {
        while self.done.len() < sites {
            self.next().await?;
        }
        Ok(())
    }
}
