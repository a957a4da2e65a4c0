//! The engine against a model of the API server, in every order of events that a seed can find.
//!
//! The engine, with its cache, interests and queues, is the real one. [`client`], [`watch`] and [`pass`] drive it as
//! the operator does, with a pause wherever that awaits or lets go of the lock. [`schedule`] decides who goes on next.
//! The oracles never consult a lens: they judge by the [`server`]'s history, and a failure starts with one of these:
//!
//! | Failure | What must hold | Where |
//! |---|---|---|
//! | lost change | Once all is quiet, each primary's last pass saw the final state | [`wakes`] |
//! | wasted pass | Each pass follows a change that the last one could see and did not make, or its timer | [`wakes`] |
//! | stale read | No read is older than a write that has returned, with or without an answer | [`freshness`] |
//! | backward view, stale view | The cache moves only forwards, and ends where the server is | [`freshness`] |
//! | leak | Nothing is remembered after the last delete | [`schedule`] |
//!
//! From a restore until the next lists have ended, the cache cannot know that its view is void. Reads and extra passes
//! are not judged in that time, but the final state is.
//!
//! `TRIMTAB_MODEL_SCHEDULES` sets how many schedules run, and `TRIMTAB_MODEL_SEED` the first seed.

/// Adds a line to the trace, which is printed only when a failed schedule is replayed.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.tracing {
            println!($($line)*);
        }
    };
}

mod cases;
mod client;
mod freshness;
mod gaze;
mod pass;
mod schedule;
mod server;
mod state;
mod wakes;
mod watch;
mod world;

use std::panic::catch_unwind;

use self::cases::Tally;

/// Enough to reach every case many times over.
const SCHEDULES: u64 = 4_000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_schedule_loses_a_change_wastes_a_pass_or_reads_the_past() {
    let (first, count) = (setting("TRIMTAB_MODEL_SEED", 0), setting("TRIMTAB_MODEL_SCHEDULES", SCHEDULES));
    let mut tally = Tally::default();
    for seed in first..first + count {
        let Ok(reached) = catch_unwind(|| schedule::run(seed, false)) else {
            _ = catch_unwind(|| schedule::run(seed, true));
            panic!("the schedule above fails; to run it alone: TRIMTAB_MODEL_SEED={seed} TRIMTAB_MODEL_SCHEDULES=1");
        };
        tally.add(&reached);
    }
    println!("{count} schedules reached:\n{tally}");
    if count >= SCHEDULES {
        assert_eq!(tally.unreached(), [], "the schedules no longer test these cases");
    }
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    for seed in 0..20 {
        assert_eq!(schedule::run(seed, false), schedule::run(seed, false));
    }
}
