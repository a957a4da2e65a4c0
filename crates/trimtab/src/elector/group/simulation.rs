//! Members against a model of the server that applies their real patches, under delay, loss, pauses, crashes and clocks
//! that disagree. Some replicas are not sharded, as in a rolling update.

use std::{
    collections::VecDeque,
    ops::Range,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::{api::coordination::v1, jiff::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{member::Member, roster::Roster};
use crate::{
    Election,
    elector::{
        candidate::{Action, Candidate},
        lease::{self, Lease},
    },
    shard::{SHARD_COUNT, Shard, Shards},
};

/// True time, in ticks of 100 ms.
pub(super) type Tick = u32;
const TICK: Duration = Duration::from_millis(100);
const PATIENCE: Tick = 50;

pub(super) enum Role {
    Member(Box<Member>),
    Leader(Box<Candidate>),
}

pub(super) struct Replica {
    pub(super) role: Role,
    epoch: Instant,
    rate: f64,
    paused_until: Tick,
    /// Until then its requests and events are lost.
    cut_until: Tick,
    request: Option<Pending>,
    events: VecDeque<(Tick, Lease)>,
    watching: bool,
    sleeps_until: Option<Instant>,
    pub(super) serving: Shards,
    /// The shard of each running pass, and when it ends.
    passes: Vec<(Shard, Tick)>,
}

struct Pending {
    number: u64,
    /// When it was sent, if it is a write.
    write: Option<Instant>,
    after_race: bool,
    gives_up: Tick,
    answer: Option<(Tick, Option<Lease>)>,
}

pub(super) struct World {
    rng: Rng,
    rates: Range<f64>,
    pub(super) stormy: bool,
    pub(super) tick: Tick,
    numbers: u64,
    stored: Value,
    pub(super) lease: Lease,
    /// Each request's number, arrival and patch. It may arrive long after its sender has given up, or died.
    network: Vec<(u64, Tick, Option<Value>)>,
    pub(super) replicas: Vec<Replica>,
    pub(super) requests: usize,
    /// Whether two replicas have ever had the right to one shard, or one has given a shard away with a pass running.
    pub(super) violated: bool,
    /// The most replicas that have had the right to some shard at one time.
    pub(super) most_at_work: usize,
}

impl Replica {
    fn now(&self, tick: Tick) -> Instant {
        self.epoch + (TICK * tick).mul_f64(self.rate)
    }

    pub(super) fn candidate(&mut self) -> &mut Candidate {
        match &mut self.role {
            Role::Member(member) => &mut member.candidate,
            Role::Leader(candidate) => candidate,
        }
    }

    fn granted(&self) -> Shards {
        match &self.role {
            Role::Member(member) => member.granted().clone(),
            Role::Leader(_) => (0..=Shard::MAX).collect(),
        }
    }

    fn see(&mut self, lease: Lease, request: Option<&Pending>, now: Instant) {
        self.sleeps_until = None;
        match (&mut self.role, request) {
            (Role::Member(member), Some(Pending { write: Some(sent), .. })) => member.handle_written(lease, *sent, now),
            (Role::Member(member), Some(Pending { after_race: true, .. })) => member.handle_race(Some(lease), now),
            (Role::Member(member), _) => member.handle_seen(Some(lease), now),
            (Role::Leader(leader), Some(Pending { write: Some(sent), .. })) => leader.handle_claimed(lease, *sent, now),
            (Role::Leader(leader), _) => leader.handle_seen(Some(lease), now),
        }
    }

    fn plan(&mut self, now: Instant) -> Action {
        let Role::Member(member) = &mut self.role else { return self.candidate().next(now) };
        self.serving.clone_from(member.serve(self.passes.iter().map(|(shard, _)| *shard).collect(), now));
        member.next(now)
    }

    fn begin_write(&mut self, now: Instant) -> Option<Value> {
        let leader = match &mut self.role {
            Role::Member(member) => return member.begin_write(now, Timestamp::UNIX_EPOCH),
            Role::Leader(leader) => leader,
        };
        leader.begin_claim();
        let claim = lease::claim(leader.seen(), &leader.identity, leader.timing.lease_duration, Timestamp::UNIX_EPOCH);
        Some(json!([
            {"op": "test", "path": "/metadata/resourceVersion", "value": leader.seen()?.version},
            {"op": "add", "path": "/spec", "value": if leader.has_resigned() { lease::release() } else { claim }},
        ]))
    }
}

impl World {
    /// Each clock runs at one end of `rates`.
    pub(super) fn new(seed: u64, rates: Range<f64>) -> Self {
        let stored = json!({"metadata": {"resourceVersion": "0"}, "spec": {}});
        let (lease, network, replicas) = (decode(&stored), Vec::new(), Vec::new());
        let rng = Rng::with_seed(seed);
        Self {
            rng,
            rates,
            stormy: false,
            tick: 0,
            numbers: 0,
            stored,
            lease,
            network,
            replicas,
            requests: 0,
            violated: false,
            most_at_work: 0,
        }
    }

    pub(super) fn start(&mut self, sharded: bool) {
        let (name, mut timing) = (format!("pod_{}", self.number()), Election::new().timing);
        // Releases may differ in their settings.
        if self.stormy && self.rng.u8(..4) == 0 {
            (timing.lease_duration, timing.renew_deadline) = (2 * timing.lease_duration, 2 * timing.renew_deadline);
        }
        self.replicas.push(Replica {
            role: match sharded {
                true => Role::Member(Member::new(name, timing).into()),
                false => Role::Leader(Candidate::new(name, timing).into()),
            },
            epoch: Instant::now() + Duration::from_secs(self.rng.u64(..100_000)),
            rate: if self.rng.bool() { self.rates.start } else { self.rates.end },
            paused_until: 0,
            cut_until: 0,
            request: None,
            events: VecDeque::new(),
            watching: false,
            sleeps_until: None,
            serving: Shards::new(),
            passes: Vec::new(),
        });
    }

    pub(super) fn resign(&mut self, at: usize) {
        let replica = &mut self.replicas[at];
        replica.candidate().resign();
        replica.passes.clear();
        replica.sleeps_until = None;
    }

    pub(super) fn roster(&self) -> Roster {
        Roster::of(&self.lease).unwrap_or_default()
    }

    /// Whether every replica serves its even part.
    pub(super) fn is_even(&self) -> bool {
        let sizes: Vec<_> = self.replicas.iter().map(|replica| replica.serving.len()).collect();
        sizes.iter().sum::<usize>() == SHARD_COUNT && sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1
    }

    pub(super) fn step(&mut self) {
        self.tick += 1;
        for (number, _, patch) in
            self.network.extract_if(.., |(_, arrives, _)| *arrives <= self.tick).collect::<Vec<_>>()
        {
            self.serve(number, patch);
        }
        for at in (0..self.replicas.len()).rev() {
            if self.replicas[at].paused_until <= self.tick {
                self.work(at);
                self.receive(at);
                self.act(at);
            }
        }
        self.check();
    }

    /// Now and then stops, pauses or cuts off a replica, or starts one if there are fewer than `size`.
    pub(super) fn disturb(&mut self, size: usize) {
        if self.replicas.len() < size && self.rng.usize(..30) < size - self.replicas.len() {
            let sharded = self.rng.u8(..5) > 0;
            self.start(sharded);
        }
        for at in (0..self.replicas.len()).rev() {
            match self.rng.u32(..1000) {
                0 => _ = self.replicas.remove(at),
                1 => self.resign(at),
                2 | 3 => self.replicas[at].paused_until = self.tick + self.rng.u32(..300),
                4 | 5 => self.replicas[at].cut_until = self.tick + self.rng.u32(..300),
                _ => {}
            }
        }
    }

    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn after_a_delay(&mut self) -> Tick {
        let slow = self.stormy && self.rng.u8(..20) == 0;
        self.tick + self.rng.u32(..if slow { 200 } else { 2 })
    }

    fn serve(&mut self, number: u64, patch: Option<Value>) {
        let patch = patch.map(|patch| serde_json::from_value::<json_patch::Patch>(patch).unwrap());
        let succeeded = patch.as_ref().is_none_or(|patch| json_patch::patch(&mut self.stored, patch).is_ok());
        if succeeded && patch.is_some() {
            self.stored["metadata"]["resourceVersion"] = self.number().to_string().into();
            self.lease = decode(&self.stored);
            for at in 0..self.replicas.len() {
                let (arrives, replica) = (self.after_a_delay(), &mut self.replicas[at]);
                replica.events.extend(replica.watching.then(|| (arrives, self.lease.clone())));
            }
        }
        let arrives = self.after_a_delay();
        for replica in &mut self.replicas {
            if let Some(request) = replica.request.as_mut().filter(|request| request.number == number) {
                request.answer = Some((arrives, succeeded.then(|| self.lease.clone())));
                // Events older than an answer are skipped, but the protocol does not rely on that.
                replica.events.retain(|_| self.stormy && self.rng.u8(..10) == 0);
            }
        }
    }

    fn work(&mut self, at: usize) {
        let (tick, replica) = (self.tick, &mut self.replicas[at]);
        replica.passes.retain(|(_, ends)| tick < *ends);
        let (shard, now) = (self.rng.u8(..), replica.now(tick));
        if replica.candidate().deadline(now).is_some() && replica.serving.contains(&shard) {
            replica.passes.push((shard, tick + self.rng.u32(..if self.stormy { 400 } else { 10 })));
        }
    }

    fn receive(&mut self, at: usize) {
        let (tick, replica) = (self.tick, &mut self.replicas[at]);
        let (now, connected) = (replica.now(tick), replica.cut_until <= tick);
        let answered = |request: &Pending| connected && request.answer.as_ref().is_some_and(|(at, _)| *at <= tick);
        if let Some(mut request) = replica.request.take_if(|request| answered(request)) {
            match request.answer.take().unwrap().1 {
                Some(lease) => replica.see(lease, Some(&request), now),
                None => self.send(at, None, true),
            }
        } else if replica.request.take_if(|request| request.gives_up <= tick).is_some() {
            replica.candidate().handle_failure(Duration::ZERO, now);
        } else if replica.request.is_none() {
            while let Some((_, lease)) = replica.events.pop_front_if(|(arrives, _)| *arrives <= tick) {
                if connected {
                    replica.see(lease, None, now);
                }
            }
        }
    }

    fn act(&mut self, at: usize) {
        let replica = &mut self.replicas[at];
        let now = replica.now(self.tick);
        if replica.request.is_some() || replica.sleeps_until.is_some_and(|until| now < until) {
            return;
        }
        match replica.plan(now) {
            Action::Watch(until) => (replica.watching, replica.sleeps_until) = (true, Some(until)),
            Action::Sleep(until) => (replica.watching, replica.sleeps_until) = (false, Some(until)),
            Action::Leave => _ = self.replicas.remove(at),
            Action::Read => self.send(at, None, false),
            Action::Claim | Action::Release => {
                let (before, patch) = (replica.granted(), replica.begin_write(now));
                let given_up = &before - &replica.granted();
                self.violated |= replica.passes.iter().any(|(shard, _)| given_up.contains(shard));
                self.send(at, patch, false);
            }
        }
    }

    fn send(&mut self, at: usize, patch: Option<Value>, after_race: bool) {
        let (tick, number, arrives) = (self.tick, self.number(), self.after_a_delay());
        let replica = &mut self.replicas[at];
        let write = patch.is_some().then(|| replica.now(tick));
        replica.request = Some(Pending { number, write, after_race, gives_up: tick + PATIENCE, answer: None });
        self.network.extend((replica.cut_until <= tick).then_some((number, arrives, patch)));
        self.requests += 1;
    }

    /// A paused replica counts: it could wake at any moment, and write.
    fn check(&mut self) {
        let (mut writers, mut at_work) = ([0; SHARD_COUNT], 0);
        for replica in &mut self.replicas {
            let now = replica.now(self.tick);
            match replica.candidate().deadline(now) {
                Some(_) => {
                    let granted = replica.granted();
                    at_work += usize::from(!granted.is_empty());
                    granted.into_iter().for_each(|shard| writers[usize::from(shard)] += 1);
                }
                None => replica.passes.clear(),
            }
        }
        self.violated |= writers.iter().any(|count| *count > 1);
        self.most_at_work = self.most_at_work.max(at_work);
    }
}

fn decode(stored: &Value) -> Lease {
    v1::Lease::deserialize(stored).unwrap().into()
}
