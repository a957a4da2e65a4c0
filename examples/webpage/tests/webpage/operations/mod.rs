//! Signals, kills, logs and metrics, with real processes.

mod failover;
mod logs;
mod metrics;
mod shards;
mod shutdown;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use trimtab_cluster::{Match, Proxy, Request};

use crate::support::{CLUSTER, Process, Rig, eventually};

/// Only a release hands this Lease over.
const ENDLESS: &str = "--leader-election-lease-duration=1h";

/// A process that takes part in the election, behind a proxy of its own.
struct Replica {
    process: Process,
    proxy: Proxy,
}

impl Replica {
    /// Returns once it is ready, which means that it leads or knows who does.
    async fn start(rig: &Rig, more: &[&str]) -> Self {
        let proxy = Proxy::start(CLUSTER.config()).await.unwrap();
        let args = ["--namespace", &rig.namespace, "--leader-elect", "--leader-election-namespace", &rig.namespace];
        let process = Process::start(proxy.kubeconfig(), &[&args, more].concat());
        process.until_ready().await;
        Self { process, proxy }
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.process.child.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
        // The signal reaches one thread first, and the others run on until that one has had its turn.
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
    }

    async fn until_logged(&self, text: &str) {
        eventually(async || self.process.log().contains(text).then_some(()).ok_or(text)).await;
    }

    async fn exit_code(&mut self) -> Option<i32> {
        in_time(self.process.child.wait()).await.unwrap().code()
    }

    /// Its writes but for those to the Lease.
    fn work(&self) -> Vec<Request> {
        self.proxy.requests(Match::writes()).into_iter().filter(|write| write.resource != "leases").collect()
    }
}

async fn holder(rig: &Rig) -> String {
    let lease = Api::<Lease>::namespaced(rig.client.clone(), &rig.namespace).get("webpage-leader").await.unwrap();
    lease.spec.unwrap().holder_identity.unwrap()
}

/// Fails the test instead of hanging it.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it took too long")
}
