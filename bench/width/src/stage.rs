//! The objects that the features are timed on, and the clock.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use shared::{Passes, Site, SiteSpec};
use tokio::time::{sleep, timeout};
use trimtab::{Monitor, Operator};

/// The kernel updates a running thread's CPU time only every few milliseconds.
pub(crate) const LONG_ENOUGH: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(600);

/// A namespace with one site, and `size` ConfigMaps in groups of ten.
pub(crate) struct Stage {
    pub(crate) client: Client,
    pub(crate) namespace: &'static str,
    pub(crate) size: usize,
}

impl Stage {
    pub(crate) async fn set(client: Client, namespace: &'static str, size: usize) -> Result<Self> {
        let stage = Self { client, namespace, size };
        stage.add_namespace(namespace).await?;
        let site = Site::new("site", SiteSpec { html: String::new(), replicas: 1 });
        Api::namespaced(stage.client.clone(), namespace).create(&PostParams::default(), &site).await?;

        let (api, params) = (stage.config_maps(), PostParams::default());
        let create = async |nth: usize| {
            let mut item = config_map(format!("item-{nth}"), 200);
            item.metadata.labels = Some([("group".into(), (nth / 10).to_string())].into());
            api.create(&params, &item).await.map(drop)
        };
        stream::iter(0..size).map(create).buffer_unordered(16).try_collect::<()>().await?;
        Ok(stage)
    }

    pub(crate) async fn add_namespace(&self, name: &str) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
        let namespace = Namespace { metadata, ..Default::default() };
        Ok(Api::all(self.client.clone()).create(&PostParams::default(), &namespace).await.map(drop)?)
    }

    pub(crate) fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    pub(crate) fn operator(&self) -> Operator {
        Operator::new("width").namespace(self.namespace)
    }

    /// Runs `operator` for as long as `measure` takes. A figure from passes that fail would mean nothing.
    pub(crate) async fn during<T>(
        &self,
        operator: Operator,
        measure: impl AsyncFnOnce(&Monitor) -> Result<T>,
    ) -> Result<T> {
        let monitor = operator.monitor();
        let checked = async {
            let measured = timeout(PATIENCE, measure(&monitor)).await;
            let unready = monitor.unready_primaries().into_iter().next();
            ensure!(unready.is_none(), "a pass has failed: {unready:?}");
            measured?
        };
        tokio::select! {
            ending = operator.run(self.client.clone(), std::future::pending()) => bail!("the operator ended: {ending:?}"),
            measured = checked => measured,
        }
    }
}

/// With about `bytes` of data, in lines.
pub(crate) fn config_map(name: String, bytes: usize) -> ConfigMap {
    let data =
        Some([("settings".into(), "a-setting-with-a-name = \"and the value of it\"\n".repeat(bytes / 46))].into());
    ConfigMap { metadata: ObjectMeta { name: Some(name), ..Default::default() }, data, ..Default::default() }
}

pub(crate) fn cpu() -> Result<Duration> {
    let schedstat = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(Duration::from_nanos(schedstat.split(' ').next().context("schedstat is empty")?.parse()?))
}

pub(crate) fn report(feature: &str, size: usize, cpu: Duration, times: usize) {
    println!("{feature}\t{size}\t{}", cpu.as_secs_f64() / times as f64);
}

pub(crate) async fn until(count: &Passes, reaches: u64) {
    while count.get() < reaches {
        sleep(Duration::from_millis(5)).await;
    }
}

/// Reports the CPU time for each further count of something that goes on by itself, once it has warmed up.
pub(crate) async fn time_each(feature: &str, size: usize, count: &Passes, warm_up: u64) -> Result<()> {
    until(count, warm_up).await;
    let (counted, before, start) = (count.get(), cpu()?, Instant::now());
    while cpu()? - before < LONG_ENOUGH && start.elapsed() < 10 * LONG_ENOUGH {
        until(count, count.get() + 1).await;
    }
    report(feature, size, cpu()? - before, usize::try_from(count.get() - counted)?);
    Ok(())
}
