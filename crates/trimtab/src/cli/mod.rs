//! The program around an operator: subcommands, flags, logging, signals and ports.

#[cfg(feature = "dev")]
mod dev;
mod explain;
mod logging;
mod manifests;
mod plan;
mod runtime;
mod serve;
mod settings;
mod signals;
#[cfg(feature = "webhooks")]
mod webhooks;

use std::{io::Write, process::ExitCode, time::Duration};

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};

use self::{settings::RunArgs, signals::Signals};
use crate::{
    Error, Operator, Result,
    api::{Api, Request},
    manifests::to_yaml,
    metrics::RequestMetrics,
    permission::Permissions,
    slack::Slack,
};

const FIRST_CONTACT: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(about = "A Kubernetes operator", long_about = None)]
enum Command {
    /// Run against the cluster that KUBECONFIG names, or the one this process is in
    Run(Box<RunArgs>),
    /// Start a local cluster, apply YAML files to it, and run there
    #[cfg(feature = "dev")]
    Dev(dev::DevArgs),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
    /// Print all that installs the operator as YAML, or write it as a Helm chart
    Manifests(Box<manifests::ManifestArgs>),
    /// Show what this build would create, change and prune in the cluster, and store nothing
    Plan(plan::PlanArgs),
    /// Ask the running operator why an object last woke, what its passes did, and what it waits for
    Explain(explain::ExplainArgs),
}

#[derive(Args)]
struct NoArgs {}

impl Operator {
    /// Runs the whole program, with the subcommands `run`, `crds`, `manifests`, `plan`, `explain` and, under the `dev`
    /// feature, `dev`.
    ///
    /// It parses the command line, sets up logging and a tokio runtime, serves probes and metrics, and stops on
    /// SIGTERM or Ctrl-C. To have none of that, use [`run`](Self::run).
    pub fn main(self) -> ExitCode {
        let matches = command::<NoArgs>().name(self.name.clone()).get_matches();
        execute(&matches, |NoArgs {}| self)
    }

    /// [`main`](Self::main) for an operator that is built from arguments of its own. Every subcommand takes them, so
    /// give them defaults.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::ConfigMap, trimtab::{Context, Controller, Done, Operator}};
    /// # async fn reconcile(_: &ConfigMap, _: &Context<ConfigMap>) -> trimtab::Result<Done> { Ok(Done::new()) }
    /// # fn databases(region: String) -> Controller<ConfigMap> { Controller::new(&region, reconcile) }
    /// #[derive(clap::Args)]
    /// struct Args {
    ///     /// Where to make databases
    ///     #[arg(long, env = "REGION", default_value = "eu-west-1")]
    ///     region: String,
    /// }
    ///
    /// fn main() -> std::process::ExitCode {
    ///     Operator::main_with(|args: Args| Operator::new("databases").controller(databases(args.region)))
    /// }
    /// ```
    pub fn main_with<A: Args>(build: impl FnOnce(A) -> Self) -> ExitCode {
        execute(&command::<A>().get_matches(), build)
    }
}

fn command<A: Args>() -> clap::Command {
    let command = Command::command().mut_subcommands(|subcommand| {
        // The doc comment of the user's struct would take its place.
        let about = subcommand.get_about().cloned().unwrap_or_default();
        A::augment_args(subcommand).about(about).long_about(None)
    });
    command.mut_subcommand("manifests", manifests::adapt)
}

fn execute<A: Args>(matches: &ArgMatches, build: impl FnOnce(A) -> Operator) -> ExitCode {
    let given = matches.subcommand().map_or(matches, |(_, matches)| matches);
    let own = A::from_arg_matches(given);
    let operator = build(own.unwrap_or_else(|error| error.exit()));
    let result = match Command::from_arg_matches(matches).unwrap_or_else(|error| error.exit()) {
        Command::Run(args) => runtime::block_on(operator.slack(), run(operator, &args)).map_err(Error::from).flatten(),
        #[cfg(feature = "dev")]
        Command::Dev(args) => dev::main(operator, args),
        Command::Plan(args) => block_on(plan::main(operator, &args)),
        Command::Explain(args) => block_on(explain::main(&operator.name, args)),
        Command::Crds => print_crds(&operator),
        Command::Manifests(args) => {
            let for_run = command::<A>().find_subcommand("run").map(|run| manifests::arguments_for(run, given));
            manifests::main(operator, *args, for_run.unwrap_or_default())
        }
    };
    result.map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(error: Error) -> ExitCode {
    _ = writeln!(std::io::stderr(), "error: {}", crate::text::printable_lines(&error.message));
    ExitCode::FAILURE
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    runtime::block_on(Slack::default(), work)?
}

fn print_crds(operator: &Operator) -> Result<()> {
    #[cfg(feature = "webhooks")]
    operator.webhooks.check().map_err(Error::terminal)?;
    Ok(std::io::stdout().write_all(to_yaml(&operator.crds())?.as_bytes())?)
}

async fn run(operator: Operator, args: &RunArgs) -> Result<()> {
    logging::for_production(&args.log)?;
    logging::log_panics(operator.handles_secrets());
    let mut operator = args.configure(operator, is_in_cluster());
    operator.validate()?;
    let signals = Signals::listen()?;
    let _ports = serve::open(&args.health_probe_bind_address, &args.metrics_bind_address, &operator.monitor()).await?;
    let explaining = explain::Port::open(args.explain_bind_address, &operator).await?;
    explaining.iter().for_each(|port| tracing::debug!("explaining at http://{}/", port.address));
    let config = load_config().await?;
    operator.settings.host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
    let work = |mut stop: futures::future::BoxFuture<'static, ()>| async move {
        let client = tokio::select! {
            client = connect(config) => client?,
            () = &mut stop => return Ok(()),
        };
        tokio::spawn(name_missing(operator.permissions(), client.clone()));
        Ok(operator.run(client, stop).await?)
    };
    signals.govern(work).await
}

/// The operator starts all the same: a role may be narrow on purpose, or about to be granted.
async fn name_missing(needed: Permissions, client: kube::Client) {
    match needed.missing(client).await {
        Ok(missing) if missing.is_empty() => tracing::debug!("no permission is missing"),
        Ok(missing) => missing.iter().for_each(|line| tracing::error!("missing permission: {line}")),
        Err(error) => tracing::warn!("cannot check the permissions: {error}"),
    }
}

/// Whether this process is in a Pod, and works on the Pod's own cluster.
fn is_in_cluster() -> bool {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG")
}

/// A kubeconfig that is named and cannot be read is an error. It must not fall back to some other cluster.
async fn load_config() -> Result<kube::Config> {
    if is_in_cluster() {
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
    let api = Api::new(client.clone(), 1, RequestMetrics::default());
    let version = api.fetch_now(&Request::at("/version".into()).within(FIRST_CONTACT)).await;
    // Any answer will do: what the server refuses shows in readiness, and may yet be granted.
    match version {
        Err(error) if error.code().is_none() => Err(failed(format!("cannot reach the API server at {server}"))(error)),
        _ => Ok(client),
    }
}

pub(crate) fn failed<E: std::error::Error>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::terminal(format_args!("{what}: {}", Error::from(cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Not a description of any subcommand.
    #[derive(Args)]
    struct Own {
        #[arg(long, default_value = "north")]
        region: String,
    }

    #[test]
    fn the_operator_is_built_from_the_users_own_arguments() {
        let mut given = None;
        let code = execute(&command::<Own>().get_matches_from(["program", "crds", "--region=south"]), |own: Own| {
            given = Some(own.region);
            Operator::new("empty")
        });
        assert_eq!((code, given.as_deref()), (ExitCode::SUCCESS, Some("south")));

        let help = command::<Own>().find_subcommand_mut("run").unwrap().render_help().to_string();
        assert!(help.starts_with("Run against") && help.contains("[default: north]"), "{help}");
    }
}
