//! From declarations to the parts of a running operator. Whatever is wrong with them is found here, before any request.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{
    Operator, OperatorError, Settings,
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
    names::{DNS_LABEL, check_namespace, is_dns_label, is_dns_subdomain, is_qualified_name},
    pass::StatusShape,
    scope::{Extent, Share},
    shared::Shared,
    signal::Signals,
    source::Sources,
    watch::Hold,
};

/// An operator that is ready to run. Its set of watches is complete, so a probe can never pass against a part of it.
pub(super) struct Assembly {
    pub(super) name: String,
    pub(super) shared: Arc<Shared>,
    pub(super) plans: Vec<Arc<Plan>>,
    /// What the operator is asked to watch. The watches follow it.
    pub(super) extent: watch::Receiver<Extent>,
    _holds: Vec<Arc<Hold>>,
    pub(super) sources: Sources,
    pub(super) elector: Option<Arc<Elector>>,
    #[cfg(feature = "webhooks")]
    pub(super) webhooks: Option<Arc<crate::webhook::Server>>,
    pub(super) shutdown_timeout: Duration,
    pub(super) pulses: Pulses,
    pub(super) readiness_checks: Vec<Check>,
    pub(super) liveness_checks: Vec<Check>,
}

/// Beyond this a rate limit is a mistake, and time arithmetic could overflow.
const LONGEST_REFILL: Duration = Duration::from_secs(365 * 24 * 3600);

impl Operator {
    pub(super) async fn assemble(mut self, client: kube::Client) -> Result<Assembly, OperatorError> {
        self.validate()?;
        let Share { primaries, namespaces } = self.settings.share().map_err(OperatorError::Invalid)?;
        for declaration in self.controllers.iter_mut().map(|blueprint| &mut blueprint.primary) {
            declaration.kind.coverage.selection.narrow(&primaries);
        }
        let sources = self.sources().map_err(OperatorError::Invalid)?;
        let (mut cache, metrics) = (Cache::default(), Metrics::new(self.settings.host.clone()));
        #[cfg(feature = "webhooks")]
        let (webhooks, metrics) = self.open_webhooks(&client, metrics).await?;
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
                blueprint.backoff(),
            ));
            plans.push(Arc::new(Plan::new(blueprint, shape, &namespaces, &mut cache, &metrics)));
        }

        let terms = plans.iter().zip(settings).map(|(plan, (lens, workers, backoff))| Terms {
            kind: plan.primary.id,
            mappers: plan.kinds.iter().filter_map(|declared| Some((declared.id, declared.mapper?))).collect(),
            needs: plan.needs(),
            lens,
            workers,
            backoff,
        });
        let terms = terms.collect();
        let signals = Signals::add_to(&mut cache);
        let mut engine = Engine::new(cache, terms, fastrand::Rng::new());
        rates.into_iter().enumerate().for_each(|(controller, rate)| engine.limit_rate(controller, rate));
        for (controller, plan) in plans.iter().enumerate() {
            plan.kinds.iter().for_each(|declared| engine.filter(controller, declared.id, &declared.filters));
            engine.hear_departures(controller, plan.controls.on_deleted.is_some());
            if self.settings.election.as_ref().is_some_and(|election| election.sharded) {
                engine.shard(controller, &plan.name);
            }
        }
        let Settings { max_in_flight, slack, .. } = &self.settings;
        let api = |client, requests| Api::new(client, *max_in_flight, requests).reporting_to(slack.clone());
        let remote = |(name, client): (Arc<str>, _)| (name.clone(), api(client, metrics.requests.to(&name)));
        let remotes = self.clusters.connect().await?.into_iter().map(remote).collect();
        let shared = Arc::new(Shared::new(api(client, metrics.requests.clone()), engine, remotes, signals, metrics));

        let mut extent = self.settings.extent.subscribe();
        shared.set_extent(extent.borrow_and_update().clone());
        let kinds = plans.iter().flat_map(|plan| plan.kinds.iter().map(|declared| declared.id).chain(plan.namespaces));
        Ok(Assembly {
            _holds: kinds.map(|kind| shared.hold(kind)).collect(),
            extent,
            elector: self.settings.election.map(|election| Arc::new(Elector::new(election, &self.name, &shared))),
            name: self.name,
            shared,
            plans,
            sources,
            #[cfg(feature = "webhooks")]
            webhooks,
            shutdown_timeout: self.settings.shutdown_timeout,
            pulses: Pulses::default(),
            readiness_checks: self.readiness_checks,
            liveness_checks: self.liveness_checks,
        })
    }

    fn sources(&self) -> Result<Sources, String> {
        let sources = Sources::gather(self.controllers.iter().map(|controller| &controller.outside))?;
        if let Some(name) = sources.names().find(|name| !is_dns_label(name)) {
            return Err(format!("{name:?} is not a valid source name: {DNS_LABEL}"));
        }
        Ok(sources)
    }

    fn validate_settings(&self) -> Result<(), String> {
        let election = self.settings.election.as_ref();
        self.settings.extent.borrow().check()?;
        self.settings.share()?;
        self.rules.iter().try_for_each(crate::Rule::check)?;
        election.and_then(|election| election.namespace.as_deref()).map_or(Ok(()), check_namespace)?;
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
        let is_idle = self.controllers.is_empty();
        #[cfg(feature = "webhooks")]
        let is_idle =
            self.webhooks.check().map(|()| is_idle && self.webhooks.is_empty()).map_err(OperatorError::Invalid)?;
        if is_idle {
            return invalid(format!("the operator {} has no controller", self.name));
        }
        self.validate_settings().and(self.sources()).map_err(OperatorError::Invalid)?;
        let (mut names, mut finalizers) = (BTreeSet::new(), BTreeSet::new());
        for controller in &self.controllers {
            let (name, kind) = (&controller.name, &controller.primary.kind);
            if !is_dns_label(name) {
                return invalid(format!("{name:?} is not a valid controller name: {DNS_LABEL}"));
            }
            if !names.insert(name) {
                return invalid(format!("two controllers are named {name}"));
            }
            if let Err(fault) = controller.check_declarations(|cluster| self.clusters.has(cluster)) {
                return invalid(format!("the controller {name} {fault}"));
            }
            if controller.workers == 0 {
                return invalid(format!("the controller {name} needs at least one worker"));
            }
            if controller.rate.is_some_and(|r| r.burst == 0 || r.interval.saturating_mul(r.burst) > LONGEST_REFILL) {
                return invalid(format!(
                    "the rate limit of {name} needs a burst of at least 1 that refills within a year"
                ));
            }
            if controller.controls.max_interval == Some(Duration::ZERO) {
                return invalid(format!("the maximum interval of {name} must be more than zero"));
            }
            let insists = |peer: &&Blueprint| peer.keeps_ready == Some(true);
            if insists(&controller) && peers(controller, &self.controllers).filter(insists).count() > 1 {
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

/// The controllers that may share a primary with `controller`, itself included.
fn peers<'a>(controller: &'a Blueprint, all: &'a [Blueprint]) -> impl Iterator<Item = &'a Blueprint> {
    let ours = &controller.primary.kind;
    all.iter().filter(move |peer| {
        let theirs = &peer.primary.kind;
        theirs.shares_storage_with(ours) && !theirs.coverage.selection.excludes(&ours.coverage.selection)
    })
}

/// Of the controllers of one primary, one keeps `Ready`: the one that asks to, or else the first that does not decline.
fn status_shapes(controllers: &[Blueprint]) -> Vec<StatusShape> {
    let shape = |controller: &Blueprint| {
        let kind = &controller.primary.kind;
        let wish = |wish| peers(controller, controllers).find(move |peer| peer.keeps_ready == wish);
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
