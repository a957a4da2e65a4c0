//! The order of steps, in time linear in steps and edges.

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

/// Steps are numbered as they are added, and each follows only lower numbers.
#[derive(Default)]
pub(super) struct Graph {
    before: Vec<Vec<usize>>,
    after: Vec<Vec<usize>>,
}

impl Graph {
    pub(super) fn add(&mut self, before: Vec<usize>) -> usize {
        let step = self.before.len();
        before.iter().for_each(|&earlier| self.after[earlier].push(step));
        self.before.push(before);
        self.after.push(Vec::new());
        step
    }

    /// Extends a choice of steps to all that follow them.
    pub(super) fn with_followers(&self, chosen: impl IntoIterator<Item = bool>) -> Vec<bool> {
        let mut all: Vec<bool> = Vec::with_capacity(self.before.len());
        for (chosen, before) in chosen.into_iter().zip(&self.before) {
            all.push(chosen || before.iter().any(|&earlier| all[earlier]));
        }
        all
    }

    pub(super) fn forwards<'g>(&'g self, included: &'g [bool]) -> Frontier<'g> {
        Frontier::new(&self.before, &self.after, included)
    }

    pub(super) fn backwards<'g>(&'g self, included: &'g [bool]) -> Frontier<'g> {
        Frontier::new(&self.after, &self.before, included)
    }
}

/// Which steps may start, given those that have been passed.
pub(super) struct Frontier<'g> {
    waits_for: Vec<usize>,
    unlocks: &'g [Vec<usize>],
    included: &'g [bool],
    open: Vec<usize>,
}

impl<'g> Frontier<'g> {
    fn new(needs: &[Vec<usize>], unlocks: &'g [Vec<usize>], included: &'g [bool]) -> Self {
        let open = (0..needs.len()).filter(|&step| included[step] && needs[step].is_empty()).collect();
        Self { waits_for: needs.iter().map(Vec::len).collect(), unlocks, included, open }
    }

    fn pass(&mut self, step: usize) {
        for &next in &self.unlocks[step] {
            self.waits_for[next] -= 1;
            if self.waits_for[next] == 0 && self.included[next] {
                self.open.push(next);
            }
        }
    }

    /// Starts each step the moment that it may, and returns the results of all that started.
    pub(super) async fn walk<F: Future>(
        mut self,
        mut start: impl FnMut(usize) -> F,
        passes: impl Fn(&F::Output) -> bool,
    ) -> Vec<(usize, F::Output)> {
        let (mut running, mut results) = (FuturesUnordered::new(), Vec::new());
        loop {
            running.extend(self.open.drain(..).map(|step| start(step).map(move |result| (step, result))));
            let Some((step, result)) = running.next().await else { return results };
            if passes(&result) {
                self.pass(step);
            }
            results.push((step, result));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends the open steps in a random order, and returns that order.
    fn order(mut frontier: Frontier<'_>, fails: &[bool], rng: &mut fastrand::Rng) -> Vec<usize> {
        let mut order = Vec::new();
        while !frontier.open.is_empty() {
            let step = frontier.open.swap_remove(rng.usize(..frontier.open.len()));
            order.push(step);
            if !fails[step] {
                frontier.pass(step);
            }
        }
        order
    }

    #[test]
    fn in_either_direction_a_step_starts_once_if_and_only_if_all_that_it_waits_for_have_passed() {
        for seed in 0..500 {
            let (mut rng, mut graph) = (fastrand::Rng::with_seed(seed), Graph::default());
            let size = rng.usize(..30);
            for step in 0..size {
                graph.add((0..rng.usize(..=step.min(3))).map(|_| rng.usize(..step)).collect());
            }
            let [chosen, fails] = [(); 2].map(|()| (0..size).map(|_| rng.u8(..8) == 0).collect::<Vec<_>>());
            let unwanted = graph.with_followers(chosen.iter().copied());
            let wanted: Vec<_> = unwanted.iter().map(|unwanted| !unwanted).collect();
            for step in 0..size {
                let follows_one = graph.before[step].iter().any(|&earlier| unwanted[earlier]);
                assert_eq!(unwanted[step], chosen[step] || follows_one, "seed {seed}");
            }

            let forwards = (graph.forwards(&wanted), &graph.before, &wanted);
            for (frontier, needs, included) in [forwards, (graph.backwards(&unwanted), &graph.after, &unwanted)] {
                let order = order(frontier, &fails, &mut rng);
                for step in 0..size {
                    let earlier = &order[..order.iter().position(|&at| at == step).unwrap_or(order.len())];
                    let free = needs[step].iter().all(|need| earlier.contains(need) && !fails[*need]);
                    let starts = order.iter().filter(|&&at| at == step).count();
                    assert_eq!(starts, usize::from(included[step] && free), "seed {seed}, step {step}");
                }
            }
        }
    }
}
