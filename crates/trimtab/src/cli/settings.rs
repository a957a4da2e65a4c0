//! The flags of `run`. Each is also an environment variable, and overrides what the program has set in code.

use std::{num::NonZeroUsize, time::Duration};

use clap::{ArgAction, Args, builder::BoolishValueParser};
use k8s_openapi::jiff::SignedDuration;

use super::{explain::ExplainAddress, logging::LogArgs, serve::BindAddress};
use crate::{Election, Operator, operator::Settings, scope::Extent};

#[derive(Args)]
pub(super) struct RunArgs {
    /// Where to serve /healthz and /readyz, or 0 for nowhere
    #[arg(long, env = "HEALTH_PROBE_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8081")]
    pub(super) health_probe_bind_address: BindAddress,

    /// Where to serve /metrics, or 0 for nowhere
    #[arg(long, env = "METRICS_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8080")]
    pub(super) metrics_bind_address: BindAddress,

    /// Where on loopback to answer `explain`, or 0 for nowhere [default: port 8082 in a Pod, and a free one elsewhere]
    #[arg(long, env = "EXPLAIN_BIND_ADDRESS", value_name = "ADDRESS")]
    pub(super) explain_bind_address: Option<ExplainAddress>,

    #[command(flatten)]
    scope: ScopeArgs,

    /// How many passes each controller may run at once [default: 16, or the controller's own]
    #[arg(long, env = "MAX_CONCURRENT_RECONCILES", value_name = "COUNT")]
    max_concurrent_reconciles: Option<NonZeroUsize>,

    /// How many requests all passes may have in flight [default: 64]
    #[arg(long, env = "MAX_REQUESTS_IN_FLIGHT", value_name = "COUNT")]
    max_requests_in_flight: Option<NonZeroUsize>,

    /// How long passes in progress get to end after SIGTERM [default: 25s]
    #[arg(long, env = "GRACEFUL_SHUTDOWN_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    graceful_shutdown_timeout: Option<Duration>,

    #[command(flatten)]
    pub(super) log: LogArgs,

    #[command(flatten)]
    election: ElectionArgs,

    #[cfg(feature = "webhooks")]
    #[command(flatten)]
    webhooks: super::webhooks::WebhookArgs,
}

#[derive(Args)]
pub(super) struct ScopeArgs {
    /// Watch only this namespace; repeat it for several [default: all]
    #[arg(long, env = "WATCH_NAMESPACE", value_delimiter = ',')]
    namespace: Vec<String>,

    /// Serve only the primaries in namespaces whose labels match [default: all]
    #[arg(long, env = "WATCH_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    namespace_selector: Option<String>,

    /// Serve only the primaries whose labels match [default: all]
    #[arg(long, env = "WATCH_SELECTOR")]
    selector: Option<String>,
}

#[derive(Args)]
struct ElectionArgs {
    /// Write only while holding a Lease [default: true inside a cluster, false elsewhere]
    #[arg(long, env = "LEADER_ELECT", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,

    /// Share the primaries among all replicas, which hold the Lease together [default: false]
    #[arg(long, env = "SHARDED", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    sharded: Option<bool>,

    /// The namespace of the Lease [default: the Pod's, or the kubeconfig's]
    #[arg(long, env = "LEADER_ELECTION_NAMESPACE", value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    /// The name of the Lease [default: the operator's name with -leader]
    #[arg(long, env = "LEADER_ELECTION_ID", value_name = "NAME")]
    leader_election_id: Option<String>,

    /// How long a standby waits after the last renewal that it saw [default: 15s]
    #[arg(long, env = "LEADER_ELECTION_LEASE_DURATION", value_name = "DURATION", value_parser = duration)]
    leader_election_lease_duration: Option<Duration>,

    /// How long the leader goes on writing without a renewal [default: 10s]
    #[arg(long, env = "LEADER_ELECTION_RENEW_DEADLINE", value_name = "DURATION", value_parser = duration)]
    leader_election_renew_deadline: Option<Duration>,

    /// How often the leader renews [default: 2s]
    #[arg(long, env = "LEADER_ELECTION_RETRY_PERIOD", value_name = "DURATION", value_parser = duration)]
    leader_election_retry_period: Option<Duration>,
}

impl RunArgs {
    pub(super) fn configure(&self, mut operator: Operator, in_cluster: bool) -> Operator {
        let settings = &mut operator.settings;
        self.scope.override_in(settings);
        settings.workers = self.max_concurrent_reconciles.map(NonZeroUsize::get);
        settings.max_in_flight = self.max_requests_in_flight.map_or(settings.max_in_flight, NonZeroUsize::get);
        settings.shutdown_timeout = self.graceful_shutdown_timeout.unwrap_or(settings.shutdown_timeout);
        settings.election = self.election.overriding(settings.election.take(), in_cluster);
        #[cfg(feature = "webhooks")]
        self.webhooks.override_in(&mut operator.webhooks.serving);
        operator
    }
}

impl ScopeArgs {
    pub(super) fn override_in(&self, settings: &mut Settings) {
        // An empty variable is how charts say "all namespaces".
        let namespaces: Vec<_> = self.namespace.iter().filter(|name| !name.is_empty()).cloned().collect();
        if !namespaces.is_empty() {
            settings.extent.send_replace(Extent::Named(namespaces.into_iter().collect()));
        }
        let selectors =
            [(&self.selector, &mut settings.selector), (&self.namespace_selector, &mut settings.namespace_selector)];
        for (given, setting) in selectors {
            given.iter().filter(|text| !text.is_empty()).for_each(|text| setting.clone_from(text));
        }
    }
}

impl ElectionArgs {
    fn overriding(&self, coded: Option<Election>, in_cluster: bool) -> Option<Election> {
        // Sharded replicas that held no Lease would all write everything.
        let wanted = self.sharded == Some(true) || self.leader_elect.unwrap_or(in_cluster || coded.is_some());
        let Election { namespace, name, mut timing, sharded } = coded.unwrap_or_default();
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        timing.lease_duration = self.leader_election_lease_duration.unwrap_or(timing.lease_duration);
        timing.renew_deadline = self.leader_election_renew_deadline.unwrap_or(timing.renew_deadline);
        timing.retry_period = self.leader_election_retry_period.unwrap_or(timing.retry_period);
        wanted.then(|| Election {
            namespace: given(&self.leader_election_namespace).or(namespace),
            name: given(&self.leader_election_id).or(name),
            timing,
            sharded: self.sharded.unwrap_or(sharded),
        })
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or("use a duration such as 500ms, 15s or 1m30s")
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn command() -> Command {
        RunArgs::augment_args(Command::new("run").no_binary_name(true))
    }

    fn election(operator: Operator, flags: &[&str], in_cluster: bool) -> Option<Election> {
        let args = RunArgs::from_arg_matches(&command().get_matches_from(flags)).unwrap();
        args.configure(operator, in_cluster).settings.election
    }

    #[test]
    fn every_setting_has_a_variable_and_shows_its_default() {
        for arg in command().get_arguments() {
            let shown =
                !arg.get_default_values().is_empty() || arg.get_help().unwrap().to_string().contains("[default");
            assert!(arg.get_long().is_some() && arg.get_env().is_some() && shown, "{}", arg.get_id());
        }
    }

    #[test]
    fn election_is_on_inside_a_cluster_and_by_request_elsewhere() {
        let elects = |flags, in_cluster| election(Operator::new("a"), flags, in_cluster).is_some();
        assert!(elects(&[], true) && elects(&["--leader-elect"], false));
        assert!(!elects(&[], false) && !elects(&["--leader-elect=false"], true));
    }

    #[test]
    fn sharding_brings_the_lease_with_it_and_can_be_turned_off_again() {
        let sharded = |operator, flags| election(operator, flags, false).map(|election| election.sharded);
        assert_eq!(sharded(Operator::new("a"), &["--sharded", "--leader-elect=false"]), Some(true));
        let coded = || Operator::new("a").leader_election(Election::new().sharded());
        assert_eq!([sharded(coded(), &[]), sharded(coded(), &["--sharded=false"])], [Some(true), Some(false)]);
    }

    #[test]
    fn a_flag_overrides_its_own_part_of_what_the_code_has_set() {
        let operator = Operator::new("a").leader_election(Election::new().name("coded").namespace("coded"));
        let flags = ["--leader-election-id=given", "--leader-election-lease-duration=1m30s"];
        let Election { namespace, name, timing, .. } = election(operator, &flags, false).unwrap();
        assert_eq!((namespace.as_deref(), name.as_deref()), (Some("coded"), Some("given")));
        assert_eq!(timing.lease_duration, Duration::from_secs(90));
    }
}
