//! The `dev` subcommand: the operator on a real control plane that lives as long as the command.

mod logging;

use std::{path::PathBuf, time::Duration};

use clap::Args;
use trimtab_cluster::Cluster;

use super::{
    block_on, connect,
    serve::{self, BindAddress},
    signals::Signals,
};
use crate::{Error, Meaning, Monitor, Operator, Result, files};

const RECHECK: Duration = Duration::from_millis(200);
/// The API server takes up a webhook configuration a moment after storing it, and does not say when.
#[cfg(feature = "webhooks")]
const WEBHOOK_UPTAKE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(super) struct DevArgs {
    /// YAML files to apply, or folders of them
    files: Vec<PathBuf>,

    /// Exit once nothing is left to do: with 0 if every object is ready, and otherwise with the reasons
    #[arg(long)]
    until_settled: bool,

    /// How long --until-settled waits for objects that are not ready
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    settle_timeout: u64,

    /// Where to serve /healthz and /readyz, or 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    health_probe_bind_address: BindAddress,

    /// Where to serve /metrics, or 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    metrics_bind_address: BindAddress,
}

pub(super) fn main(operator: Operator, args: DevArgs) -> Result<()> {
    logging::init()?;
    operator.validate()?;
    let manifests = files::load(&args.files)?;
    #[cfg(feature = "webhooks")]
    let (has_webhooks, operator) = (!operator.webhooks.is_empty(), operator.with_local_webhooks());
    #[cfg(not(feature = "webhooks"))]
    let has_webhooks = false;
    block_on(async {
        let monitor = operator.monitor();
        let _ports = serve::open(&args.health_probe_bind_address, &args.metrics_bind_address, &monitor).await?;
        let explaining = super::explain::Port::open(None, &operator).await?;
        let cluster =
            operator.crds().into_iter().fold(Cluster::builder().controllers(true), |c, crd| c.crd(crd)).start()?;
        let client = connect(cluster.config()).await?;
        let populate = async || {
            for manifest in &manifests {
                manifest.apply(&client, client.default_namespace()).await?;
            }
            let kubeconfig = cluster.kubeconfig().display();
            println!("The cluster is up. To point kubectl at it:\n\n    export KUBECONFIG={kubeconfig}\n");
            explaining
                .iter()
                .for_each(|port| println!("To see what the operator does, open http://{}/\n", port.address));
            Result::<()>::Ok(())
        };
        if !has_webhooks {
            populate().await?;
        }

        let attend = async {
            #[cfg(feature = "webhooks")]
            if has_webhooks {
                monitor.until_webhooks_serve().await;
                tokio::time::sleep(WEBHOOK_UPTAKE).await;
                populate().await?;
            }
            if !args.until_settled {
                return std::future::pending().await;
            }
            until_settled(&monitor, Duration::from_secs(args.settle_timeout)).await
        };
        let work = |stop| async {
            tokio::select! {
                result = operator.run(client.clone(), stop) => Ok(result?),
                result = attend => result,
            }
        };
        Signals::listen()?.govern(work).await
    })
}

async fn until_settled(monitor: &Monitor, limit: Duration) -> Result<()> {
    let settled = async {
        loop {
            monitor.settled().await;
            if monitor.unready_primaries().iter().all(|(_, why)| why.meaning() == Meaning::Terminal) {
                break;
            }
            tokio::time::sleep(RECHECK).await;
        }
    };
    let in_time = tokio::time::timeout(limit, settled).await.is_ok();
    let unready =
        monitor.unready_primaries().into_iter().map(|(primary, why)| format!("{primary} is not ready: {why}"));
    let problems: Vec<_> = monitor.readiness().err().into_iter().chain(unready).collect();
    match (problems.is_empty(), in_time) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::terminal(format_args!("passes were still running after {limit:?}"))),
        (false, _) => Err(Error::terminal(problems.join("; "))),
    }
}
