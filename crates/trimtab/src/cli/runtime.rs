//! The tokio runtime of `main`, which uses one thread for as long as one is enough.
//!
//! An operator's work is a stream of small steps. Spread over threads, each step costs a wake-up and finds the
//! processor's caches cold. So all workers but one are held in reserve, until that one is blocked or overloaded.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Handle};

use crate::slack::Slack;

/// How often the workers are looked at. One that is blocked holds up the other tasks for at most twice as long.
const LOOK: Duration = Duration::from_millis(100);
/// So many looks in a row make an overload, or its end. A shorter burst gains little from more threads.
const STREAK: u32 = 10;

/// Runs `work` to its end. A reconciler that blocks a thread does not hold up the return.
pub(super) fn block_on<T>(slack: Slack, work: impl Future<Output = T>) -> io::Result<T> {
    // Even on one core there must be a worker to take over from a blocked one.
    let workers = thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let rests = Arc::new(Rests::default());
    let (beginning, ending) = (rests.clone(), rests.clone());
    let runtime = Builder::new_multi_thread()
        .worker_threads(workers)
        .on_thread_park(move || {
            beginning.begun.fetch_add(1, Relaxed);
            thread::sleep(slack.left(Instant::now()));
        })
        .on_thread_unpark(move || _ = ending.ended.fetch_add(1, Relaxed))
        .enable_all()
        .build()?;

    let (handle, (_running, stopped)) = (runtime.handle().clone(), mpsc::channel());
    let held = (1..workers).map(|_| Hold::before_any_work(&handle)).collect();
    thread::Builder::new().name("reserve".into()).spawn(move || oversee(&handle, held, &rests, &stopped))?;
    let output = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(output)
}

/// How often any worker has run out of work, and has found some again.
#[derive(Default)]
struct Rests {
    begun: AtomicUsize,
    ended: AtomicUsize,
}

fn oversee(runtime: &Handle, mut held: Vec<Hold>, rests: &Rests, stopped: &mpsc::Receiver<()>) {
    let (mut demand, workers) = (Demand::default(), runtime.metrics().num_workers());
    loop {
        held.resize_with(if demand.needs_reserve { 0 } else { workers - 1 }, || Hold::amid_work(runtime));

        // This also wakes a worker to take over the sockets and timers, if the one that attended to them is blocked.
        let (before, answered) = (rests.begun.load(Relaxed), Arc::new(AtomicBool::new(false)));
        let answer = answered.clone();
        runtime.spawn(async move { answer.store(true, Relaxed) });
        if stopped.recv_timeout(LOOK) != Err(RecvTimeoutError::Timeout) {
            return;
        }

        let begun = rests.begun.load(Relaxed);
        demand.handle(Look {
            answered: answered.load(Relaxed),
            one_has_rested: begun != before,
            all_rest: begun.wrapping_sub(rests.ended.load(Relaxed)) == workers,
        });
    }
}

/// Keeps a worker asleep until it is dropped. To tokio that worker is busy, so no task wakes it.
struct Hold {
    _release: mpsc::SyncSender<()>,
}

impl Hold {
    /// Returns once the worker is asleep.
    fn before_any_work(runtime: &Handle) -> Self {
        let (release, released) = mpsc::sync_channel(0);
        runtime.spawn(async move { released.iter().count() });
        _ = release.send(());
        Self { _release: release }
    }

    /// A worker keeps the task that it woke last, and those that have yielded, where no other can take them. They would
    /// sleep with it, but `block_in_place` gives them up. That may also move the worker to another thread, in which
    /// case it stays at work.
    fn amid_work(runtime: &Handle) -> Self {
        let (release, released) = mpsc::sync_channel(0);
        runtime.spawn(async move {
            tokio::task::block_in_place(|| ());
            released.recv()
        });
        Self { _release: release }
    }
}

#[derive(Clone, Copy)]
struct Look {
    /// Whether a task that was spawned at the last look has run.
    answered: bool,
    one_has_rested: bool,
    all_rest: bool,
}

#[derive(Default)]
struct Demand {
    needs_reserve: bool,
    /// Looks in a row that speak for a change.
    streak: u32,
}

impl Demand {
    fn handle(&mut self, look: Look) {
        let for_change = if self.needs_reserve { look.all_rest } else { !look.one_has_rested };
        self.streak = if for_change { self.streak + 1 } else { 0 };
        if self.streak == STREAK || !(look.answered || self.needs_reserve) {
            *self = Self { needs_reserve: !self.needs_reserve, streak: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    const IDLE: Look = Look { answered: true, one_has_rested: true, all_rest: true };
    const WORKING: Look = Look { all_rest: false, ..IDLE };
    const OVERLOADED: Look = Look { one_has_rested: false, ..WORKING };
    const BLOCKED: Look = Look { answered: false, ..OVERLOADED };

    fn needs_reserve(runs: &[(Look, u32)]) -> bool {
        let mut demand = Demand::default();
        runs.iter().for_each(|&(look, times)| (0..times).for_each(|_| demand.handle(look)));
        demand.needs_reserve
    }

    #[test]
    fn the_reserve_joins_at_once_for_a_block_and_in_time_for_an_overload() {
        assert!(needs_reserve(&[(BLOCKED, 1)]) && needs_reserve(&[(OVERLOADED, STREAK)]));
        assert!(!needs_reserve(&[(OVERLOADED, STREAK - 1), (WORKING, 1), (OVERLOADED, STREAK - 1)]));
    }

    #[test]
    fn it_stays_until_no_worker_is_blocked_or_busy() {
        assert!(needs_reserve(&[(BLOCKED, 100), (WORKING, 100), (IDLE, STREAK - 1)]));
        assert!(!needs_reserve(&[(BLOCKED, 1), (IDLE, STREAK)]));
    }

    #[test]
    fn no_task_falls_asleep_with_the_worker_that_it_ran_on() {
        let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let (ended, end) = mpsc::channel();
        runtime.spawn(async move {
            let _hold = Hold::amid_work(&Handle::current());
            tokio::task::yield_now().await;
            ended.send(())
        });
        // As the overseer does, since only a worker that is woken looks at the others' queues.
        let has_ended = (0..600).any(|_| {
            runtime.spawn(async {});
            end.recv_timeout(LOOK).is_ok()
        });
        runtime.shutdown_background();
        assert!(has_ended);
    }

    #[test]
    fn timers_and_tasks_go_on_while_a_task_blocks_its_thread() {
        let (ended, end) = mpsc::channel();
        let both_meet = async {
            let meeting = Arc::new(Barrier::new(2));
            let meet_after = |delay| {
                let meeting = meeting.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    meeting.wait();
                })
            };
            futures::future::try_join(meet_after(LOOK), meet_after(2 * LOOK)).await.unwrap();
        };
        thread::spawn(move || ended.send(block_on(Slack::default(), both_meet).is_ok()));
        assert_eq!(end.recv_timeout(Duration::from_secs(60)), Ok(true));
    }
}
