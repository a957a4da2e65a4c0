//! From declarations to the parts of a running operator. Whatever is wrong with them is found here, before any request.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Operator, OperatorError,
    health::{Check, Pulses},
};
use crate::{
    api::Api,
    cache::Cache,
    controller::{Blueprint, Plan},
    elector::Elector,
    engine::{Engine, Terms},
    format,
    kind::Kind,
    metrics::Metrics,
    pass::StatusShape,
    shared::Shared,
    signal::Signals,
    watch::Watcher,
};

/// An operator that is ready to run. Its set of watches is complete, so a probe can never pass against a part of it.
pub(super) struct Assembly {
    pub(super) shared: Arc<Shared>,
    pub(super) plans: Vec<Arc<Plan>>,
    pub(super) elector: Option<Arc<Elector>>,
    pub(super) shutdown_timeout: Duration,
    pub(super) pulses: Pulses,
    pub(super) readiness_checks: Vec<Check>,
    pub(super) liveness_checks: Vec<Check>,
}

/// Beyond this a rate limit is a mistake, and time arithmetic could overflow.
const LONGEST_REFILL: Duration = Duration::from_secs(365 * 24 * 3600);

impl Operator {
    pub(super) fn assemble(self, client: kube::Client) -> Result<Assembly, OperatorError> {
        self.validate()?;
        let (mut cache, metrics) = (Cache::default(), Metrics::new(self.settings.host));
        let shapes = status_shapes(&self.controllers);
        for (blueprint, _) in self.controllers.iter().zip(&shapes).filter(|(_, shape)| shape.keeps_ready()) {
            cache.add_kind(&Kind { reports_ready: true, ..blueprint.primary.kind.clone() });
        }

        let rates: Vec<_> = self.controllers.iter().map(|blueprint| blueprint.rate).collect();
        let mut settings = Vec::new();
        let mut plans = Vec::new();
        for (blueprint, shape) in self.controllers.into_iter().zip(shapes) {
            settings.push((
                blueprint.lens.clone(),
                self.settings.workers.unwrap_or(blueprint.workers),
                blueprint.backoff,
            ));
            plans.push(Arc::new(Plan::new(blueprint, shape, &mut cache, &metrics)));
        }

        let mut watchers = Vec::new();
        for (id, kind) in cache.kinds().map(|(id, kind)| (id, kind.clone())).collect::<Vec<_>>() {
            let listed =
                self.settings.namespaces.iter().filter(|_| kind.namespaced).cloned().map(Some).collect::<Vec<_>>();
            for namespace in if listed.is_empty() { vec![None] } else { listed } {
                watchers.push(Watcher::new(
                    cache.add_watch(id, namespace.as_deref()),
                    id,
                    kind.clone(),
                    namespace,
                    &metrics,
                ));
            }
        }

        let terms = plans.iter().zip(settings).map(|(plan, (lens, workers, backoff))| Terms {
            kind: plan.primary.id,
            mappers: plan.kinds.iter().filter_map(|declared| Some((declared.id, declared.mapper?))).collect(),
            watches: plan.kinds.iter().flat_map(|declared| cache.watches(declared.id, None)).collect(),
            lens,
            workers,
            backoff,
        });
        let terms = terms.collect();
        let signals = Signals::add_to(&mut cache);
        let mut engine = Engine::new(cache, terms, fastrand::Rng::new());
        rates.into_iter().enumerate().for_each(|(controller, rate)| engine.limit_rate(controller, rate));
        let api = Api::new(client, self.settings.max_in_flight, metrics.requests.clone());
        let shared = Arc::new(Shared::new(api, engine, watchers, signals, metrics));
        Ok(Assembly {
            elector: self.settings.election.map(|election| Arc::new(Elector::new(election, &self.name, &shared))),
            shared,
            plans,
            shutdown_timeout: self.settings.shutdown_timeout,
            pulses: Pulses::default(),
            readiness_checks: self.readiness_checks,
            liveness_checks: self.liveness_checks,
        })
    }

    fn validate_settings(&self) -> Result<(), String> {
        let election = self.settings.election.as_ref();
        let mut namespaces = self.settings.namespaces.iter().chain(election.and_then(|e| e.namespace.as_ref()));
        if let Some(namespace) = namespaces.find(|namespace| !is_dns_label(namespace)) {
            return Err(format!("{namespace:?} is not a valid namespace: {DNS_LABEL}"));
        }
        if self.settings.max_in_flight == 0 {
            return Err("at least one request must be allowed in flight".into());
        }
        let Some(election) = election else { return Ok(()) };
        let lease = election.name.clone().unwrap_or_else(|| format::leader_lease(&self.name));
        if !is_dns_subdomain(&lease) {
            return Err(format!("{lease:?} is not a valid name for a Lease: between any dots, {DNS_LABEL}"));
        }
        election.check_timing()
    }

    pub(crate) fn validate(&self) -> Result<(), OperatorError> {
        let invalid = |problem: String| Err(OperatorError::Invalid(problem));
        if self.controllers.is_empty() {
            return invalid(format!("the operator {} has no controller", self.name));
        }
        self.validate_settings().map_err(OperatorError::Invalid)?;
        let (mut names, mut finalizers, mut keepers) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for controller in &self.controllers {
            let (name, kind) = (&controller.name, &controller.primary.kind);
            if !is_dns_label(name) {
                return invalid(format!("{name:?} is not a valid controller name: {DNS_LABEL}"));
            }
            if !names.insert(name) {
                return invalid(format!("two controllers are named {name}"));
            }
            if controller.workers == 0 {
                return invalid(format!("the controller {name} needs at least one worker"));
            }
            if controller.rate.is_some_and(|r| r.burst == 0 || r.interval.saturating_mul(r.burst) > LONGEST_REFILL) {
                return invalid(format!(
                    "the rate limit of {name} needs a burst of at least 1 that refills within a year"
                ));
            }
            if controller.keeps_ready == Some(true) && !keepers.insert(kind.name()) {
                return invalid(format!("two controllers of {kind} ask to keep its Ready condition"));
            }
            if let Some(finalizer) = controller.finalizer.as_ref().map(|finalizer| &finalizer.name) {
                if !is_qualified_name(finalizer) {
                    return invalid(format!(
                        "{finalizer:?} is not a valid finalizer: it looks like example.com/cleanup"
                    ));
                }
                if !finalizers.insert((kind.name(), finalizer)) {
                    return invalid(format!("two controllers of {kind} have the finalizer {finalizer}"));
                }
            }
        }
        Ok(())
    }
}

/// Of the controllers of one kind, one keeps `Ready`: the one that asks to, or else the first that does not decline.
fn status_shapes(controllers: &[Blueprint]) -> Vec<StatusShape> {
    let shape = |controller: &Blueprint| {
        let kind = &controller.primary.kind;
        let peers = || controllers.iter().filter(|peer| peer.primary.kind.shares_storage_with(kind));
        let wish = |wish| peers().find(move |peer| peer.keeps_ready == wish);
        let keeper = wish(Some(true)).or_else(|| wish(None));
        let shape = match &controller.crd {
            Some(crd) => StatusShape::of(crd, &kind.resource.version),
            None if controller.keeps_ready == Some(true) => StatusShape::conventional(),
            None => StatusShape::default(),
        };
        if keeper.is_some_and(|keeper| keeper.name == controller.name) { shape } else { shape.left_to_another() }
    };
    controllers.iter().map(shape).collect()
}

const DNS_LABEL: &str = "it takes up to 63 lower-case letters, digits and inner dashes";

fn is_dns_label(text: &str) -> bool {
    is_name(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').is_some_and(|(domain, name)| {
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        is_dns_subdomain(domain) && is_name(name, in_name)
    })
}

fn is_name(text: &str, allowed: impl Fn(char) -> bool) -> bool {
    let at_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(at_edge) && text.ends_with(at_edge) && text.chars().all(allowed)
}
