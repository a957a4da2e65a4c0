//! The figures as Markdown tables, aligned so that they read as well in a terminal.

use std::collections::BTreeSet;

use crate::{
    options::Workload,
    results::{Metric, Results, Row, median, range},
    subject::Subject,
};

/// The peer's figure over trimtab's that is aimed for: against the best peer, and against each as its docs teach.
const GOALS: [(Workload, Metric, f64, f64); 11] = [
    (Workload::Cache, Metric::Peak, 8.0, 10.0),
    (Workload::Cache, Metric::Cpu, 2.0, 2.0),
    (Workload::Cache, Metric::Wall, 1.0, 1.0),
    (Workload::Create, Metric::Cpu, 1.3, 2.0),
    (Workload::Create, Metric::Wall, 1.0, 1.0),
    (Workload::Restart, Metric::Cpu, 2.0, 2.0),
    (Workload::Restart, Metric::Peak, 2.0, 2.0),
    (Workload::Restart, Metric::Wall, 1.0, 1.0),
    (Workload::Edit, Metric::Cpu, 1.3, 2.0),
    (Workload::Edit, Metric::Wall, 1.0, 1.0),
    (Workload::Churn, Metric::Cpu, 3.0, 3.0),
];

/// With fewer objects, most of the memory is the program itself.
const MEMORY_GOALS_FROM: usize = 10_000;

/// trimtab against its nearest peers. A ratio that falls short of its goal is in bold.
pub(crate) fn goals(results: &Results) -> String {
    let heading = ["Workload", "Size", "Figure", "trimtab", "Best peer", "Goal", "Best as its docs teach", "Goal"];
    let lines = GOALS.iter().flat_map(|&(workload, metric, any, untuned)| {
        let has_goal = move |row: &&Row| metric != Metric::Peak || row.size >= MEMORY_GOALS_FROM;
        results.of(workload, metric).filter(has_goal).filter_map(move |row| {
            let nearest = |goal: f64, counts: fn(&Subject) -> bool| {
                let ratios =
                    row.values.keys().copied().filter(counts).filter_map(|peer| Some((row.ratio(peer)?, peer)));
                let (ratio, peer) = ratios.min_by(|a, b| a.0.total_cmp(&b.0))?;
                let bold = if ratio < goal { "**" } else { "" };
                Some([format!("{bold}{ratio:.2}×{bold} {peer}"), format!("{goal}×")])
            };
            let ratios = [
                nearest(any, |_| true)?,
                nearest(untuned, |peer| *peer != Subject::KubeRuntimeTuned).unwrap_or_default(),
            ];
            Some([&label(row)[..], &[metric.show(row.median(Subject::Trimtab)?)], ratios.as_flattened()].concat())
        })
    });
    table(heading.map(Into::into).into(), lines)
}

/// Every comparison: the median, the range in brackets, and the ratio to trimtab's median.
pub(crate) fn comparisons(results: &Results) -> String {
    let rows = || results.rows.iter().filter(|row| row.feature.is_none());
    let subjects: BTreeSet<_> = rows().flat_map(|row| row.values.keys().copied()).collect();
    let heading =
        ["Workload", "Size", "Figure"].map(Into::into).into_iter().chain(subjects.iter().map(Subject::to_string));
    let line = |row: &Row| {
        let cells = subjects.iter().map(|&subject| {
            let values = row.values.get(&subject).map(|values| spread(values, |value| row.metric.show(value)));
            values.into_iter().chain(row.ratio(subject).map(|ratio| format!(", {ratio:.1}×"))).collect()
        });
        label(row).into_iter().chain(cells).collect()
    };
    table(heading.collect(), rows().map(line))
}

/// A line for each feature, with its sizes side by side.
pub(crate) fn features(results: &Results) -> String {
    let rows: Vec<_> = results.of(Workload::Width, Metric::Cpu).collect();
    let line = |sizes: &[&Row]| {
        let cells = [sizes[0], sizes[sizes.len() - 1]].into_iter().flat_map(|row| {
            let micros = row.values.values().map(|values| spread(values, |seconds| Metric::Cpu.show(seconds * 1e6)));
            [row.size.to_string(), micros.collect()]
        });
        [format!("`{}`", sizes[0].name())].into_iter().chain(cells).collect()
    };
    let heading = ["Feature", "Small", "CPU µs", "Large", "CPU µs"];
    table(heading.map(Into::into).into(), rows.chunk_by(|a, b| a.feature == b.feature).map(line))
}

fn label(row: &Row) -> [String; 3] {
    [format!("`{}`", row.name()), row.size.to_string(), row.metric.unit().into()]
}

fn spread(values: &[f64], show: impl Fn(f64) -> String) -> String {
    let (low, high) = range(values);
    let [middle, low, high] = [median(values), low, high].map(show);
    if low == high { middle } else { format!("{middle} ({low}–{high})") }
}

/// Nothing at all if there are no lines.
fn table(heading: Vec<String>, lines: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines: Vec<_> = [heading].into_iter().chain(lines).collect();
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let padded =
        |line: &Vec<String>| line.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} ")).collect();
    lines.iter().map(padded).map(|line: String| line + "|\n").collect()
}
