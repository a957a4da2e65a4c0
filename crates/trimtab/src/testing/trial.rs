//! One run of an operator in a sandbox.

use std::{collections::BTreeSet, convert::Infallible, fmt, ops::Deref, time::Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use trimtab_cluster::{Match, Paused, Request, Verb};

use super::{
    Harness, OrFail, PATIENCE, POLL, Running, Sandbox,
    harness::proxied,
    report,
    survey::{Survey, Surveyor},
};
use crate::{
    Meaning, Monitor,
    permission::{Permissions, Place, Target},
};

/// How often settling runs a failed pass again before it takes the failure for the outcome.
pub(super) const RETRIES: usize = 3;

/// An operator at work in a [`Sandbox`], whose methods this has too. If the test fails, it prints its report.
pub struct Trial {
    life: watch::Sender<Life>,
    harness: Harness,
    sandbox: Sandbox,
    surveyor: Surveyor,
    has_controllers: bool,
    /// What the kit did to the operator, for the report.
    notes: Mutex<Vec<(Instant, &'static str)>>,
}

/// What settling starts over for.
struct Life {
    running: Running,
    gap: Option<Paused>,
}

impl Trial {
    pub(super) async fn start(harness: Harness, sandbox: Sandbox, has_controllers: bool) -> Self {
        let (operator, client) = harness.operator_for(&sandbox);
        let surveyor = Surveyor::new(&operator, &sandbox).await;
        let life = watch::Sender::new(Life { running: Running::new(operator, client), gap: None });
        let trial = Self { life, harness, sandbox, surveyor, has_controllers, notes: Mutex::default() };
        trial.settle().await;
        trial
    }

    /// Returns when all that the test has done so far has had its whole effect:
    ///
    /// - The operator's caches equal the server, and no pass is running or in line.
    /// - A pass that failed has been retried, at once, until it succeeded or failed three more times.
    /// - Workloads of the declared kinds have rolled out, unless Pods are [stalled](Sandbox::stall_pods), and the
    ///   garbage collector has finished with those kinds.
    ///
    /// It does not wait for a timer, or for news from outside the cluster. It fails as soon as the operator is refused
    /// a request that its role does not allow.
    pub async fn settle(&self) {
        let awaited = Mutex::new(String::new());
        let settled = async {
            let mut life = self.life.subscribe();
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = life.changed() => {}
                    never = self.watch_for_trouble() => match never {},
                    () = self.come_to_rest(&awaited) => return,
                }
            }
        };
        let in_time = tokio::time::timeout(PATIENCE, settled).await.is_ok();
        assert!(in_time, "still not settled after {PATIENCE:?}: {}", awaited.lock());
        self.check_for_trouble(&mut BTreeSet::new()).await;
    }

    async fn come_to_rest(&self, awaited: &Mutex<String>) {
        let (monitor, mut retries) = (self.monitor(), 0..RETRIES);
        if self.life.borrow().gap.is_some() {
            *awaited.lock() = "passes keep running".into();
            return monitor.idle().await;
        }
        loop {
            let before = self.survey().await;
            *awaited.lock() = "the operator cannot see, or passes keep running".into();
            monitor.settled().await;
            let pods_start = !self.stalls_pods().await;
            let after = self.survey().await;
            let in_motion = after.in_motion(pods_start).filter(|_| self.has_controllers);
            if let Some(motion) = in_motion.or_else(|| after.changed_since(&before)) {
                *awaited.lock() = motion;
                tokio::time::sleep(POLL).await;
            } else if retries.next().is_none() || monitor.run_again(|why| why == Some(Meaning::Retry)) == 0 {
                return;
            }
        }
    }

    async fn watch_for_trouble(&self) -> Infallible {
        let mut excused = BTreeSet::new();
        loop {
            self.check_for_trouble(&mut excused).await;
            tokio::time::sleep(POLL).await;
        }
    }

    /// A quota, a policy or an injected fault answers 403 too, so the authorizer is asked.
    async fn check_for_trouble(&self, excused: &mut BTreeSet<Instant>) {
        assert!(!self.life.borrow().running.has_ended(), "the operator has stopped");
        let mut used = Permissions::default();
        for request in self.history(&Match::any().status(403)).iter().filter(|it| excused.insert(it.started)) {
            let place = request.namespace.clone().map_or(Place::Cluster, Place::Namespace);
            used.grant(&[place], &target_of(request), verbs_of(request));
        }
        if !used.0.is_empty() {
            let missing = used.missing(proxied(self)).await.or_fail("cannot review the role");
            let advice = "Declare the kind as `.writable()`, or add a rule with `Operator::permit`.";
            assert!(missing.is_empty(), "the operator's role does not allow {}. {advice}", missing.join("; "));
        }
    }

    /// Ends the operator as a crash would, and starts a new one. Follow it with [`settle`](Self::settle).
    pub fn restart(&self) {
        self.note("the operator crashes, and starts again");
        let (operator, client) = self.harness.operator_for(self);
        self.life.send_modify(|life| life.running = Running::new(operator, client));
    }

    /// The readiness and metrics of the operator that runs now.
    pub fn monitor(&self) -> Monitor {
        self.life.borrow().running.monitor.clone()
    }

    /// What the operator has written and been refused, in order, and what keeps it and each primary from being ready.
    pub fn report(&self) -> String {
        report::of(self, &self.notes.lock(), &self.monitor())
    }

    pub(super) fn open_gap(&self) {
        self.note("its watches go silent");
        self.life.send_modify(|life| life.gap = Some(self.proxy.pause_watches(Match::any())));
    }

    /// The events of the gap are lost.
    pub(super) fn close_gap(&self) {
        if self.life.borrow().gap.is_some() {
            self.note("its watches expire, and it lists again");
            self.proxy.force_relist(Match::any());
            self.life.send_modify(|life| life.gap = None);
        }
    }

    pub(super) async fn survey(&self) -> Survey {
        self.surveyor.survey(self).await
    }

    pub(super) fn note(&self, note: &'static str) {
        self.notes.lock().push((Instant::now(), note));
    }
}

fn target_of(request: &Request) -> Target {
    let name = request.name.clone().filter(|_| request.verb != Verb::Create || request.subresource.is_some());
    let target = Target { group: request.group.clone(), resource: request.resource.clone(), name };
    request.subresource.as_ref().map_or(target.clone(), |subresource| target.subresource(subresource))
}

fn verbs_of(request: &Request) -> &'static [&'static str] {
    match request.verb {
        Verb::Get => &["get"],
        Verb::List => &["list"],
        Verb::Watch => &["watch"],
        Verb::Create => &["create"],
        Verb::Update => &["update"],
        Verb::Apply if request.subresource.is_none() => &["create", "patch"],
        Verb::Patch | Verb::Apply => &["patch"],
        Verb::Delete if request.name.is_none() => &["deletecollection"],
        Verb::Delete => &["delete"],
    }
}

impl Deref for Trial {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trial").field(&self.namespace).finish()
    }
}
