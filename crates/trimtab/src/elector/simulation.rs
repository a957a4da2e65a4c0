//! Candidates against a model of the server, under delay, loss, pauses, crashes and clocks that disagree.

use std::{
    collections::VecDeque,
    ops::Range,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    Election,
    candidate::{Action, Candidate},
    lease::{self, Lease},
};

/// True time, in ticks of 100 ms.
type Tick = u32;
const TICK: Duration = Duration::from_millis(100);
const STORM: Tick = 3000;
const CALM: Tick = 900;
const PATIENCE: Tick = 50;

struct Replica {
    candidate: Candidate,
    epoch: Instant,
    rate: f64,
    paused_until: Tick,
    /// Until then its requests and events are lost.
    cut_until: Tick,
    request: Option<Pending>,
    events: VecDeque<(Tick, Lease)>,
    watching: bool,
}

struct Pending {
    number: u64,
    action: Action,
    sent: Instant,
    gives_up: Tick,
    answer: Option<(Tick, Result<Option<Lease>, Conflict>)>,
}

struct Conflict;

/// A request on its way. It may arrive long after its sender has given up, or died.
struct Message {
    number: u64,
    arrives: Tick,
    write: Option<(Option<Lease>, Value)>,
}

struct World {
    rng: Rng,
    rates: Range<f64>,
    tick: Tick,
    numbers: u64,
    lease: Option<Lease>,
    network: Vec<Message>,
    replicas: Vec<Replica>,
}

impl Replica {
    fn now(&self, tick: Tick) -> Instant {
        self.epoch + (TICK * tick).mul_f64(self.rate)
    }
}

impl World {
    fn new(seed: u64, rates: Range<f64>) -> Self {
        let (rng, network, replicas) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        let mut world = Self { rng, rates, tick: 0, numbers: 0, lease: None, network, replicas };
        world.replicas = (0..3).map(|_| world.start_replica()).collect();
        world
    }

    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn start_replica(&mut self) -> Replica {
        Replica {
            candidate: Candidate::new(self.number().to_string(), Election::new().timing),
            epoch: Instant::now() + Duration::from_secs(self.rng.u64(..100_000)),
            rate: if self.rng.bool() { self.rates.start } else { self.rates.end },
            paused_until: 0,
            cut_until: 0,
            request: None,
            events: VecDeque::new(),
            watching: false,
        }
    }

    fn after_a_delay(&mut self) -> Tick {
        let slow = self.tick < STORM && self.rng.u8(..10) == 0;
        self.tick + self.rng.u32(..if slow { 200 } else { 3 })
    }

    fn step(&mut self) {
        self.tick += 1;
        for message in self.network.extract_if(.., |message| message.arrives <= self.tick).collect::<Vec<_>>() {
            self.serve(message);
        }
        for at in 0..self.replicas.len() {
            if self.tick < STORM {
                self.disturb(at);
            }
            if self.replicas[at].paused_until <= self.tick {
                self.receive(at);
                self.act(at);
            }
        }
    }

    fn disturb(&mut self, at: usize) {
        match self.rng.u32(..1500) {
            0 => self.replicas[at] = self.start_replica(),
            1 => self.replicas[at].candidate.resign(),
            2 | 3 => self.replicas[at].paused_until = self.tick + self.rng.u32(..300),
            4 | 5 => self.replicas[at].cut_until = self.tick + self.rng.u32(..300),
            _ => {}
        }
    }

    fn serve(&mut self, Message { number, write, .. }: Message) {
        let answer = match write {
            Some((before, _)) if before != self.lease => Err(Conflict),
            Some((before, patch)) => {
                let mut spec = serde_json::to_value(before.unwrap_or_default().spec).unwrap();
                json_patch::merge(&mut spec, &patch);
                let (version, spec) = (self.number().to_string(), serde_json::from_value(spec).unwrap());
                let lease = Lease { version, spec, ..Lease::default() };
                for at in 0..self.replicas.len() {
                    let arrives = self.after_a_delay();
                    self.replicas[at].events.push_back((arrives, lease.clone()));
                }
                self.lease = Some(lease);
                Ok(self.lease.clone())
            }
            None => Ok(self.lease.clone()),
        };
        let arrives = self.after_a_delay();
        let is_sender = |replica: &&mut Replica| replica.request.as_ref().is_some_and(|sent| sent.number == number);
        if let Some(sender) = self.replicas.iter_mut().find(is_sender) {
            sender.events.clear();
            sender.request.as_mut().unwrap().answer = Some((arrives, answer));
        }
    }

    fn receive(&mut self, at: usize) {
        let (tick, replica) = (self.tick, &mut self.replicas[at]);
        let (now, connected) = (replica.now(tick), replica.cut_until <= tick);
        let answered = |request: &Pending| connected && request.answer.as_ref().is_some_and(|(at, _)| *at <= tick);
        if let Some(request) = replica.request.take_if(|request| answered(request)) {
            match request.answer.unwrap().1 {
                Ok(Some(lease)) if request.action == Action::Claim => {
                    replica.candidate.handle_claimed(lease, request.sent, now);
                }
                Ok(lease) => replica.candidate.handle_seen(lease, now),
                Err(Conflict) => replica.candidate.handle_conflict(),
            }
        } else if replica.request.take_if(|request| request.gives_up <= tick).is_some() {
            replica.candidate.handle_failure(Duration::ZERO, now);
        } else if replica.watching
            && let Some((_, lease)) = replica.events.pop_front_if(|(arrives, _)| *arrives <= tick)
            && connected
        {
            replica.candidate.handle_seen(Some(lease), now);
        }
    }

    fn act(&mut self, at: usize) {
        if self.replicas[at].request.is_some() {
            return;
        }
        let (tick, number, arrives) = (self.tick, self.number(), self.after_a_delay());
        let replica = &mut self.replicas[at];
        let (sent, candidate) = (replica.now(tick), &mut replica.candidate);
        let action = candidate.next(sent);
        replica.watching = matches!(action, Action::Watch(_));
        let spec = match action {
            Action::Watch(_) | Action::Sleep(_) => return,
            Action::Leave => return self.replicas[at] = self.start_replica(),
            Action::Read => None,
            Action::Release => Some(lease::release()),
            Action::Claim => {
                candidate.begin_claim();
                let duration = candidate.timing.lease_duration;
                Some(lease::claim(candidate.seen(), &candidate.identity, duration, Timestamp::UNIX_EPOCH))
            }
        };
        if replica.cut_until <= tick {
            self.network.push(Message { number, arrives, write: spec.map(|spec| (candidate.seen().cloned(), spec)) });
        }
        replica.request = Some(Pending { number, action, sent, gives_up: tick + PATIENCE, answer: None });
    }

    /// Those whose fence is open. A paused one counts: it could wake at any moment, and write.
    fn writers(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.candidate.deadline(replica.now(self.tick)).is_some()).count()
    }

    /// The most writers that there were at once.
    fn run(&mut self) -> usize {
        let step = |_| {
            self.step();
            self.writers()
        };
        (0..STORM + CALM).map(step).max().unwrap()
    }
}

#[test]
fn there_is_never_a_second_writer_and_always_one_in_the_end() {
    let mut handovers = 0;
    for seed in 0..200 {
        // The defaults allow one clock to run up to half as fast again as another.
        let mut world = World::new(seed, 0.82..1.2);
        assert_eq!((world.run(), world.writers()), (1, 1), "seed {seed}");
        handovers += world.lease.unwrap().spec.lease_transitions.unwrap();
    }
    assert!(handovers > 400, "the faults caused only {handovers} handovers");
}

#[test]
fn clocks_beyond_the_margin_do_give_two_writers() {
    assert!((0..200).any(|seed| World::new(seed, 0.6..1.4).run() > 1));
}

#[test]
fn a_deleted_lease_is_made_again_by_its_holder_and_waited_out_by_the_others() {
    let (timing, now) = (Election::new().timing, Instant::now());
    let spec = lease::claim(None, "leader", timing.lease_duration, Timestamp::UNIX_EPOCH);
    let lease = Lease { spec: serde_json::from_value(spec).unwrap(), ..Lease::default() };
    let [mut leader, mut standby] = ["leader", "standby"].map(|name| Candidate::new(name.into(), timing));
    leader.handle_claimed(lease.clone(), now, now);
    standby.handle_seen(Some(lease), now);

    let later = now + timing.retry_period;
    leader.handle_seen(None, later);
    standby.handle_seen(None, later);
    assert_eq!(
        (leader.next(later), standby.next(later)),
        (Action::Claim, Action::Watch(later + timing.lease_duration))
    );
}
