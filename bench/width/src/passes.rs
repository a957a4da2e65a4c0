//! Features that a pass uses. Each figure is a whole pass that has nothing to write.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};
use shared::{Passes, Site};
use trimtab::{Context, Controller, Done, Error, Filter, Index, Reconciler, Watch, workflow::Workflow};

use crate::stage::{Stage, config_map, time_each};

const BY_GROUP: Index<ConfigMap> =
    Index::new("group", |item| item.labels().get("group").cloned().into_iter().collect());

pub(crate) async fn reads(stage: &Stage) -> Result<()> {
    let reading = |feature, work| time(stage, feature, stage.size, work, Watch::new());
    reading("empty-pass", Work::Nothing).await?;
    reading("get-by-name", Work::Get).await?;
    reading("list-by-label", Work::List(|| Filter::new().label("group", "0"))).await?;
    let either = || Filter::new().selector(Expression::In("group".into(), ["0".into(), "none".into()].into()).into());
    reading("list-by-set-selector", Work::List(either)).await?;
    time(stage, "list-by-index", stage.size, Work::List(|| BY_GROUP.is("0")), Watch::new().index(BY_GROUP)).await
}

pub(crate) async fn skipped_apply(stage: &Stage, bytes: usize) -> Result<()> {
    let child = Box::new(config_map("skipped-apply".into(), bytes));
    time(stage, "skipped-apply", bytes, Work::Apply(child), Watch::new().owned()).await
}

pub(crate) async fn children(stage: &Stage, children: usize) -> Result<()> {
    time(stage, "children", children, Work::Children(children), Watch::new().owned()).await
}

pub(crate) async fn workflow(stage: &Stage, steps: usize) -> Result<()> {
    time(stage, "workflow", steps, Work::Workflow(steps), Watch::new().owned()).await
}

enum Work {
    Nothing,
    Get,
    List(fn() -> Filter<ConfigMap>),
    Apply(Box<ConfigMap>),
    Children(usize),
    /// Each step applies a child, and follows up to three others.
    Workflow(usize),
}

struct Repeat {
    work: Work,
    done: Passes,
}

impl Reconciler<Site> for Repeat {
    async fn reconcile(&self, _: &Site, cx: &Context<Site>) -> trimtab::Result<Done> {
        match &self.work {
            Work::Nothing => {}
            Work::Get => _ = cx.require::<ConfigMap>("item-0").await?,
            Work::List(filter) => _ = cx.list(filter()).await?.first().ok_or(Error::terminal("the list is empty"))?,
            Work::Apply(child) => _ = cx.apply(ConfigMap::clone(child)).await?,
            Work::Children(children) => {
                for nth in 0..*children {
                    cx.apply(config_map(format!("child-{nth}"), 200)).await?;
                }
            }
            Work::Workflow(steps) => {
                let (mut flow, mut earlier) = (Workflow::new(cx), Vec::new());
                for nth in 0..*steps {
                    let step = flow.step(format!("step-{nth}")).after(&earlier[nth.saturating_sub(3)..]);
                    let step = step
                        .does(move |_| async move { cx.apply(config_map(format!("step-{nth}"), 200)).await.map(drop) });
                    earlier.push(step);
                }
                flow.run().await.result()?;
            }
        }
        self.done.add();
        // Lets the clock be read between any two passes.
        tokio::task::yield_now().await;
        Ok(Done::again())
    }
}

async fn time(stage: &Stage, feature: &str, size: usize, work: Work, watch: Watch<ConfigMap>) -> Result<()> {
    let done = Passes::default();
    let controller = Controller::new(feature, Repeat { work, done: done.clone() }).watch(watch);
    // The first pass writes, and its echoes arrive during the next.
    stage.during(stage.operator().controller(controller), async |_| time_each(feature, size, &done, 3).await).await
}
