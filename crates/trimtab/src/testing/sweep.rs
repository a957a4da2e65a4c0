//! The checks that play a scenario again and again, with a fault at each point in turn.

use std::convert::Infallible;

use trimtab_cluster::Held;

use super::{Harness, Trial, outcome::Outcome, report, sandbox::writes};

#[derive(Clone, Copy)]
enum Fault {
    Crash,
    Gap,
}

impl Harness {
    /// Plays `scenario` once for each write that it leads to. Each time the operator crashes after another of them has
    /// been stored, and starts again. Fails unless all end as a run without faults does.
    ///
    /// It catches a reconciler that takes one write as proof of another.
    ///
    /// Every run has a namespace of its own, ends by settling, and is followed by the deletion of its primaries. The
    /// objects of the declared kinds are compared, but for times, UIDs and what differs between two faultless runs.
    pub async fn assert_survives_crashes(&self, scenario: impl AsyncFn(&Trial)) {
        self.sweep(Fault::Crash, &scenario).await;
    }

    /// The same with a gap in the watches, which opens at the start and then after each write in turn. It lasts to the
    /// end of the scenario, when the operator must list again, and all events in it are lost.
    ///
    /// It catches a reconciler that has to see every state on the way. During a gap [`settle`](Trial::settle) cannot
    /// wait for the operator to see anything, so the scenario must not rely on what the operator does.
    pub async fn assert_survives_watch_gaps(&self, scenario: impl AsyncFn(&Trial)) {
        self.sweep(Fault::Gap, &scenario).await;
    }

    async fn sweep(&self, fault: Fault, scenario: &impl AsyncFn(&Trial)) {
        let (expected, count) = self.play_cleanly(scenario).await;
        assert!(count > 0, "the scenario leads to no write, so there is nothing to check");
        let expected = expected.agreed_with(&self.play_cleanly(scenario).await.0);

        let (what, first) = match fault {
            Fault::Crash => ("a crash", 1),
            Fault::Gap => ("a gap in the watches", 0),
        };
        for point in first..=count {
            let (trial, mut after) = (self.start().await, None);
            tokio::select! {
                biased;
                never = strike(&trial, fault, point, &mut after) => match never {},
                () = play(&trial, scenario) => {}
            }
            trial.close_gap();
            trial.settle().await;
            let differences = expected.differences(&Outcome::of(&trial.survey().await, &trial.namespace));
            let when = after.map_or("from the start".into(), |write| format!("after write {point} ({write})"));
            assert!(differences.is_empty(), "{what} {when} changes the outcome:\n  {}", differences.join("\n  "));
            trial.delete_primaries().await;
        }
    }

    /// Also returns the number of writes.
    async fn play_cleanly(&self, scenario: &impl AsyncFn(&Trial)) -> (Outcome, usize) {
        let trial = self.start().await;
        let before = trial.history(&writes()).len();
        play(&trial, scenario).await;
        let ending = (Outcome::of(&trial.survey().await, &trial.namespace), trial.history(&writes()).len() - before);
        trial.delete_primaries().await;
        ending
    }
}

async fn play(trial: &Trial, scenario: &impl AsyncFn(&Trial)) {
    scenario(trial).await;
    trial.settle().await;
}

/// Causes `fault` once the server has answered the write numbered `point`, before the operator hears of it.
async fn strike(trial: &Trial, fault: Fault, point: usize, after: &mut Option<String>) -> Infallible {
    // All are set at once, since writes may be sent together.
    let mut earlier: Vec<Held> = (0..point).map(|_| trial.proxy.hold_response(writes())).collect();
    let last = earlier.pop();
    for held in earlier {
        held.arrived().await;
    }
    if let Some(held) = &last {
        *after = Some(report::name_of(&held.arrived().await));
    }
    match fault {
        Fault::Crash => trial.restart(),
        Fault::Gap => {
            trial.open_gap();
            drop(last);
        }
    }
    std::future::pending().await
}
