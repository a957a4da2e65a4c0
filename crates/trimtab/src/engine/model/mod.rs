//! The engine against a model of the API server, in every order of events that a seed can find.
//!
//! The engine, its cache and its interests are the real ones. [`client`], [`watch`] and [`pass`] drive them as the
//! operator does, with a pause wherever that awaits or lets go of the lock. [`schedule`] decides who goes on next.
//! [`freshness`] and [`wakes`] judge the result by the server's history alone.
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
const SCHEDULES: u64 = 2_000;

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
