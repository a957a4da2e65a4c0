//! A source's decisions against a model service, in seeded random orders, and on a clock that the test moves.

use std::{
    cell::Cell,
    collections::BTreeMap,
    hash::{Hash, Hasher},
    time::{Duration, Instant},
};

use super::{
    schedule::Limits,
    state::{Change, Found, Mode, SlotId, State, Ticket},
};
use crate::{Error, queue::Backoff};

const SECOND: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(100);
const LIMITS: Limits = Limits {
    concurrency: 2,
    backoff: Backoff { first: Duration::from_secs(8), longest: Duration::from_secs(300) },
    grace: Duration::from_secs(60),
};
const KEYS: usize = 4;

/// A value, an absence or a failure.
type Reading = Result<Option<u32>, ()>;

fn leading<K: Clone + Eq + Hash>(mode: Mode, seed: u64, now: Instant) -> State<K, u32> {
    let mut state = State::new(mode, INTERVAL, LIMITS, fastrand::Rng::with_seed(seed));
    state.begin_term(now);
    state
}

fn read(state: &mut State<usize, u32>, id: SlotId, now: Instant) -> Option<Reading> {
    Some(state.read(id, now)?.map(|value| value.as_deref().copied()).map_err(drop))
}

struct World {
    state: State<usize, u32>,
    rng: fastrand::Rng,
    now: Instant,
    /// All that each key has held in the service, from the oldest that a read may still give.
    histories: [Vec<Option<u32>>; KEYS],
    /// Polls in flight, and what the service held when it got them.
    flights: Vec<(Ticket<usize>, [Option<u32>; KEYS])>,
    readers: BTreeMap<usize, (SlotId, Option<Reading>)>,
}

impl World {
    fn truth(&self) -> [Option<u32>; KEYS] {
        self.histories.each_ref().map(|history| *history.last().unwrap())
    }

    fn step(&mut self) {
        let key = self.rng.usize(..KEYS);
        let value = [None, self.truth()[key], Some(self.rng.u32(..))][self.rng.usize(..3)];
        match self.rng.u8(..40) {
            0..5 => self.histories[key].push(value),
            5..10 => {
                self.histories[key] = vec![value];
                self.state.write(key, value, self.now);
            }
            10..15 => self.join(key),
            15..17 => _ = self.readers.remove(&key),
            17..24 => _ = self.start(),
            24..32 if !self.flights.is_empty() => {
                let (flight, fails) = (self.rng.usize(..self.flights.len()), self.rng.u8(..3) == 0);
                self.finish(flight, fails);
            }
            32 => self.state.sweep(|id| self.readers.values().any(|(read, _)| *read == id)),
            33 => {
                self.flights.clear();
                self.state.end_term();
                assert!(self.state.start(self.now + INTERVAL, |_| true).is_none(), "a standby polled");
                // The other leader writes.
                self.histories[key] = vec![value];
                self.state.begin_term(self.now);
            }
            _ => self.now += SECOND * self.rng.u32(..80),
        }
        self.check();
    }

    fn join(&mut self, key: usize) {
        let id = self.state.open(&key);
        if !self.readers.contains_key(&key) {
            let seen = read(&mut self.state, id, self.now);
            seen.is_none().then(|| self.state.missed(id));
            self.readers.insert(key, (id, seen));
        }
    }

    fn start(&mut self) -> bool {
        let is_read = |id| self.readers.values().any(|(read, _)| *read == id);
        let Some(ticket) = self.state.start(self.now, is_read) else { return false };
        assert!(ticket.key.is_none_or(|key| self.readers.contains_key(&key)), "a key that nobody reads was polled");
        assert!(self.flights.iter().all(|(other, _)| other.key != ticket.key), "one poll ran twice at once");
        assert!(self.flights.len() < LIMITS.concurrency);
        self.flights.push((ticket, self.truth()));
        true
    }

    fn finish(&mut self, flight: usize, fails: bool) {
        let (ticket, held) = self.flights.swap_remove(flight);
        let found = match ticket.key {
            Some(key) => Found::One(held[key]),
            None => Found::All((0..KEYS).filter_map(|key| Some((key, held[key]?))).collect()),
        };
        self.state.finish(ticket, if fails { Err(Error::retry("down")) } else { Ok(found) }, self.now);
    }

    fn check(&mut self) {
        let changes = self.state.take_changes();
        for (key, (id, seen)) in &mut self.readers {
            let present = read(&mut self.state, *id, self.now).or(*seen);
            assert_eq!(changes.contains(&Change::Answer(*id)), present != *seen, "{seen:?} became {present:?}");
            assert!(!changes.contains(&Change::Dropped(*id)), "a key that is read was dropped");
            if let Some(Ok(value)) = read(&mut self.state, *id, self.now) {
                assert!(self.histories[*key].contains(&value), "{value:?} is older than a write");
            }
            *seen = present;
        }
    }

    /// Runs every poll that falls due in an hour without trouble.
    fn calm(&mut self) {
        let end = self.now + SECOND * 3600;
        while self.now < end {
            while self.start() || !self.flights.is_empty() {
                self.finish(0, false);
                self.check();
            }
            self.now = self.state.schedule.next_timer().unwrap_or(end);
        }
    }
}

#[test]
fn readers_are_woken_by_every_change_and_nothing_else_and_never_see_past_a_write() {
    for (seed, mode) in (0..400).zip([Mode::PollAll, Mode::PollEach].into_iter().cycle()) {
        println!("seed {seed}");
        let (now, rng, histories) = (Instant::now(), fastrand::Rng::with_seed(seed), [None; KEYS].map(|v| vec![v]));
        let (flights, readers) = Default::default();
        let mut world = World { state: leading(mode, seed, now), rng, now, histories, flights, readers };
        (0..300).for_each(|_| world.step());

        world.calm();
        let truth = world.truth();
        assert!(world.readers.iter().all(|(key, (_, seen))| *seen == Some(Ok(truth[*key]))));

        world.readers.clear();
        world.state.sweep(|_| false);
        assert_eq!(world.state.size(), if mode == Mode::PollAll { truth.iter().flatten().count() } else { 0 });
        assert_eq!(world.state.schedule.is_empty(), mode == Mode::PollEach);
    }
}

/// Ends the next poll as soon as it is due, and returns how long that was after `now`, which it moves.
fn answer(state: &mut State<usize, u32>, now: &mut Instant, result: Result<u32, Error>) -> Duration {
    let waited = state.schedule.next_timer().unwrap() - *now;
    *now += waited;
    let ticket = state.start(*now, |_| true).unwrap();
    state.finish(ticket, result.map(|value| Found::One(Some(value))), *now);
    waited
}

fn one_key(value: u32) -> (State<usize, u32>, SlotId, Instant) {
    let mut now = Instant::now();
    let mut state = leading(Mode::PollEach, 1, now);
    state.interval_for = Some(Box::new(|value| (*value == 0).then_some(SECOND)));
    let id = state.open(&0);
    assert_eq!(read(&mut state, id, now), None);
    assert_eq!(answer(&mut state, &mut now, Ok(value)), Duration::ZERO);
    (state, id, now)
}

#[test]
fn failures_back_off_and_end_the_value_exactly_when_its_grace_is_over() {
    let (mut state, id, mut now) = one_key(1);
    answer(&mut state, &mut now, Err(Error::retry("down")));
    let (first_failure, mut delays) = (now, Vec::new());
    while read(&mut state, id, now) == Some(Ok(Some(1))) {
        delays.push(answer(&mut state, &mut now, Err(Error::retry("down"))));
    }
    assert_eq!((read(&mut state, id, now), now - first_failure), (Some(Err(())), LIMITS.grace));
    assert!(delays.len() == 4 && delays[..3].is_sorted(), "{delays:?}");

    state.write(0, Some(2), now);
    assert_eq!(read(&mut state, id, now), Some(Ok(Some(2))), "a write is read even in an outage");
    answer(&mut state, &mut now, Err(Error::retry("slow down").after(SECOND * 1000)));
    assert_eq!(answer(&mut state, &mut now, Err(Error::retry("down"))), SECOND * 1000);
    assert_eq!(read(&mut state, id, now), Some(Err(())), "and has a grace like any value");
}

#[test]
fn a_value_chooses_its_next_poll_whether_it_was_polled_or_written() {
    let (mut state, _, mut now) = one_key(0);
    assert!(answer(&mut state, &mut now, Ok(1)) <= SECOND);
    assert!((INTERVAL * 9 / 10..=INTERVAL).contains(&answer(&mut state, &mut now, Ok(1))));
    state.write(0, Some(0), now);
    assert!(answer(&mut state, &mut now, Ok(1)) <= SECOND);
}

#[test]
fn a_key_that_a_pass_waits_for_goes_before_those_that_are_overdue() {
    let (mut state, _, now) = one_key(1);
    let (id, later) = (state.open(&7), now + INTERVAL * 2);
    assert_eq!(read(&mut state, id, later), None);
    assert_eq!(state.start(later, |_| true).unwrap().key, Some(7));
}

#[test]
fn pushed_removals_leave_nothing_behind() {
    let now = Instant::now();
    let mut state = leading(Mode::Pushed, 1, now);
    state.write_all(Default::default(), now);
    for key in 0..100 {
        state.write(key, Some(1), now);
        state.write(key, None, now);
    }
    assert_eq!(state.size(), 0);
}

/// A key that counts how often it is looked up.
#[derive(Clone, PartialEq, Eq)]
struct Counted<'a>(u32, &'a Cell<usize>);

impl Hash for Counted<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.update(|count| count + 1);
        self.0.hash(hasher);
    }
}

#[test]
fn work_grows_with_the_number_of_keys_and_no_faster() {
    let lookups = |mode, keys: u32| {
        let (count, mut now) = (Cell::new(0), Instant::now());
        let mut state = leading(mode, 1, now);
        for round in 0..3 {
            for key in (0..keys).map(|key| Counted(key, &count)) {
                let id = state.open(&key);
                state.read(id, now);
                state.write(key, Some(round), now);
            }
            now += INTERVAL;
            while let Some(ticket) = state.start(now, |_| true) {
                let all = || Found::All((0..keys).map(|key| (Counted(key, &count), 9)).collect());
                let found = if ticket.key.is_some() { Found::One(Some(9)) } else { all() };
                state.finish(ticket, Ok(found), now);
            }
            assert_eq!(state.take_changes().len(), 2 * keys as usize);
        }
        count.get()
    };
    for mode in [Mode::PollAll, Mode::PollEach] {
        assert!(lookups(mode, 10_000) <= 11 * lookups(mode, 1_000));
    }
}
