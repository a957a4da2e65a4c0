//! The program around an operator: subcommands, flags, logging, signals and ports.

#[cfg(feature = "dev")]
mod dev;
mod logging;
mod serve;
mod signals;

use std::{io::Write, process::ExitCode, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser};

use self::{serve::BindAddress, signals::Signals};
use crate::{
    Error, Operator, Result,
    api::{Api, Request},
};

const FIRST_CONTACT: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(about = "A Kubernetes operator", long_about = None)]
enum Command {
    /// Run against the cluster that KUBECONFIG names, or the one this process is in
    Run(RunArgs),
    /// Start a local cluster, apply YAML files to it, and run there
    #[cfg(feature = "dev")]
    Dev(dev::DevArgs),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
}

#[derive(Args)]
struct RunArgs {
    /// Where to serve /healthz and /readyz, or 0 for nowhere
    #[arg(long, env = "HEALTH_PROBE_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8081")]
    health_probe_bind_address: BindAddress,

    /// Where to serve /metrics, or 0 for nowhere
    #[arg(long, env = "METRICS_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8080")]
    metrics_bind_address: BindAddress,

    /// Watch only this namespace; repeat it for several [default: all]
    #[arg(long, env = "WATCH_NAMESPACE", value_delimiter = ',')]
    namespace: Vec<String>,
}

impl Operator {
    /// Runs the whole program, with the subcommands `run`, `crds` and, under the `dev` feature, `dev`.
    ///
    /// It parses the command line, sets up logging and a tokio runtime, serves probes and metrics, and stops on
    /// SIGTERM or Ctrl-C. To have none of that, use [`run`](Self::run).
    pub fn main(self) -> ExitCode {
        let matches = Command::command().name(self.name.clone()).get_matches();
        let result = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
            Command::Run(args) => block_on(run(self, args)),
            #[cfg(feature = "dev")]
            Command::Dev(args) => dev::main(self, args),
            Command::Crds => print_crds(&self),
        };
        result.map_or_else(report, |()| ExitCode::SUCCESS)
    }
}

fn report(error: Error) -> ExitCode {
    _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // With one worker, a reconciler that blocks it would stop the watches and the probes too.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(work);
    // Such a reconciler must not hold up the exit either.
    runtime.shutdown_background();
    result
}

fn print_crds(operator: &Operator) -> Result<()> {
    for crd in operator.crds() {
        write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(())
}

async fn run(operator: Operator, args: RunArgs) -> Result<()> {
    logging::for_production()?;
    // An empty variable is how charts say "all namespaces".
    let operator = args.namespace.into_iter().filter(|name| !name.is_empty()).fold(operator, Operator::namespace);
    operator.validate()?;
    let signals = Signals::listen()?;
    let _ports = serve::open(&args.health_probe_bind_address, &args.metrics_bind_address, &operator.monitor()).await?;
    let client = connect(load_config().await?).await?;
    signals.govern(|stop| async { Ok(operator.run(client, stop).await?) }).await
}

/// A kubeconfig that is named and cannot be read is an error. It must not fall back to some other cluster.
async fn load_config() -> Result<kube::Config> {
    let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    if !named && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        return kube::Config::incluster().map_err(failed("cannot use the Pod's service account"));
    }
    let config = kube::Config::from_kubeconfig(&kube::config::KubeConfigOptions::default()).await;
    config.map_err(failed("cannot load the kubeconfig"))
}

async fn connect(mut config: kube::Config) -> Result<kube::Client> {
    // The client's own retries would repeat writes behind the cache's back.
    config.default_retry = false;
    let server = config.cluster_url.to_string();
    let client = kube::Client::try_from(config).map_err(failed("cannot set up the client"))?;
    let version = Api::new(client.clone()).fetch_now(Request::at("/version".into()).within(FIRST_CONTACT)).await;
    // Any answer will do: what the server refuses shows in readiness, and may yet be granted.
    match version {
        Err(error) if error.code().is_none() => Err(failed(format!("cannot reach the API server at {server}"))(error)),
        _ => Ok(client),
    }
}

fn failed<E: std::error::Error>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::terminal(format_args!("{what}: {}", Error::from(cause)))
}
