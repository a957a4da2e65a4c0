//! The workloads on the operator that caches Pods. It only reads them, so they are loaded once for all subjects.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;
use shared::{Census, CensusSpec};
use tokio::time::sleep;

use crate::{
    meter::{Meter, memory_at_rest},
    options::{Options, Workload},
    pods,
    replicas::{Launch, Replicas},
    results::{Figures, Results},
    statuses::Statuses,
    subject::Subject,
    testbed::{Testbed, for_all},
};

/// A namespace with next to no Pods, so that counting them costs nothing. It comes last in any list, so a subject
/// that has them has the rest.
const SENTINELS: &str = "zz-sentinels";
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub(crate) async fn run(options: &Options, subjects: &[Subject], results: &mut Results) -> Result<()> {
    if !options.workloads().iter().any(|workload| workload.is_on_pods()) {
        return Ok(());
    }
    let mut town = Town::load(options.pods).await?;
    // The first subject must not find the server any busier than the others do.
    town.bed.restart_api_server().await?;

    for round in options.rounds(subjects) {
        let mut paused = Vec::new();
        for subject in round {
            paused.push((subject, town.cache(subject).await.context(Workload::Cache)));
        }
        // A restart ends every watch and leaves no history to resume from. The subjects sleep through it, and
        // through the change that only a new list can show them.
        let relists = options.wants(Workload::Relist);
        if relists {
            town.bed.restart_api_server().await?;
            town.add_sentinel().await?;
        }
        for (subject, cached) in paused {
            let outcome = async { town.resume(cached?, relists).await }.await;
            results.record(subject, options.pods, outcome);
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Count {
    pods: usize,
    containers: usize,
}

struct Cached {
    operator: Replicas,
    measured: Vec<(Workload, Figures)>,
}

/// The cluster, and what a census of it should find.
struct Town {
    bed: Testbed,
    population: Count,
    sentinels: usize,
    censuses: Cell<usize>,
}

impl Town {
    async fn load(size: usize) -> Result<Self> {
        eprintln!("loading {size} Pods");
        let bed = Testbed::start(size).await?;
        eprintln!("the API server {} streaming lists", if bed.streams_lists { "serves" } else { "does not serve" });
        let (mut namespaces, mut population) = (BTreeSet::from([SENTINELS.to_owned()]), Count::default());
        for pod in pods::generate().take(size) {
            population = Count { pods: population.pods + 1, containers: population.containers + pod.containers };
            namespaces.insert(pod.namespace);
        }
        let writer = bed.writer::<Namespace>(None, "kubectl-create");
        for_all(namespaces, async |name| writer.create(&json!({"metadata": {"name": name}})).await).await?;
        for_all(pods::generate().take(size), async |pod| pod.store(&bed).await).await?;

        let mut town = Self { bed, population, sentinels: 0, censuses: Cell::new(0) };
        town.add_sentinel().await?;
        Ok(town)
    }

    async fn add_sentinel(&mut self) -> Result<()> {
        self.sentinels += 1;
        let name = format!("sentinel-{}", self.sentinels);
        let pod = json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "pause", "image": "pause"}]}});
        self.bed.writer::<Pod>(Some(SENTINELS), "kubectl-create").create(&pod).await
    }

    /// Leaves the subject paused.
    async fn cache(&self, subject: Subject) -> Result<Cached> {
        let mut statuses = Statuses::from_now(&self.bed).await?;
        let (meter, mut operator) = Meter::launch(&self.bed, Launch::one(subject, "census"))?;
        let found = operator.until("a census", self.ask(&mut statuses, Some(SENTINELS))).await?;
        ensure!(found.pods == self.sentinels, "it answered before it had all Pods");

        let cache = meter.finish(&mut operator).await?;
        let steady = memory_at_rest(&self.bed, &mut operator).await?;
        operator.signal(Signal::STOP)?;
        Ok(Cached { operator, measured: vec![(Workload::Cache, cache), (Workload::CacheSteady, steady)] })
    }

    async fn resume(&self, cached: Cached, relists: bool) -> Result<Vec<(Workload, Figures)>> {
        let Cached { mut operator, mut measured } = cached;
        let mut statuses = Statuses::from_now(&self.bed).await?;
        if relists {
            let meter = Meter::resume(&self.bed, &mut operator)?;
            let caught_up = async {
                while self.ask(&mut statuses, Some(SENTINELS)).await?.pods != self.sentinels {
                    sleep(ASK_AGAIN_AFTER).await;
                }
                Ok(())
            };
            operator.until("the relist", caught_up).await?;
            measured.push((Workload::Relist, meter.finish(&mut operator).await?));
        } else {
            operator.signal(Signal::CONT)?;
        }

        // This comes last, because reading every Pod at once takes memory of its own.
        let found = operator.until("a full census", self.ask(&mut statuses, None)).await?;
        let Count { pods, containers } = self.population;
        let expected = Count { pods: pods + self.sentinels, containers: containers + self.sentinels };
        ensure!(found == expected, "its cache holds {found:?}, not {expected:?}");
        Ok(measured)
    }

    /// Each question is a new object, so that no answer can be left over from another subject.
    async fn ask(&self, statuses: &mut Statuses<Census>, namespace: Option<&str>) -> Result<Count> {
        self.censuses.update(|asked| asked + 1);
        let (name, writer) = (format!("census-{}", self.censuses.get()), self.bed.home::<Census>());
        writer.create(&Census::new(&name, CensusSpec { namespace: namespace.map(Into::into) })).await?;
        loop {
            let census = statuses.next().await?;
            if let Some(status) = census.status.as_ref().filter(|_| census.name_any() == name) {
                writer.delete(&name).await?;
                return Ok(Count { pods: status.pods.try_into()?, containers: status.containers.try_into()? });
            }
        }
    }
}
