//! The figures of all rounds.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{options::Workload, subject::Subject};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Metric {
    #[serde(rename = "reconciles")]
    Reconciles,
    #[serde(rename = "writes")]
    Writes,
    #[serde(rename = "cpu_s")]
    Cpu,
    #[serde(rename = "server_cpu_s")]
    ServerCpu,
    #[serde(rename = "peak_mib")]
    Peak,
    #[serde(rename = "wall_s")]
    Wall,
}

impl Metric {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Reconciles => "passes",
            Self::Writes => "writes",
            Self::Cpu => "CPU s",
            Self::ServerCpu => "server CPU s",
            Self::Peak => "peak MiB",
            Self::Wall => "wall s",
        }
    }

    /// Counts in full, and the rest to three significant digits.
    pub(crate) fn show(self, value: f64) -> String {
        let is_whole = matches!(self, Self::Reconciles | Self::Writes) || value == 0.0;
        let decimals = if is_whole { 0 } else { (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize };
        format!("{value:.decimals$}")
    }
}

pub(crate) type Figures = Vec<(Metric, f64)>;

/// One thing that is measured, with each subject's value from each round.
#[derive(Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) workload: Workload,
    /// Which feature, for the one workload that has several.
    pub(crate) feature: Option<String>,
    pub(crate) size: usize,
    pub(crate) metric: Metric,
    pub(crate) values: BTreeMap<Subject, Vec<f64>>,
}

impl Row {
    pub(crate) fn name(&self) -> String {
        self.feature.clone().unwrap_or_else(|| self.workload.to_string())
    }

    pub(crate) fn median(&self, subject: Subject) -> Option<f64> {
        self.values.get(&subject).map(|values| median(values))
    }

    /// A peer's figure over trimtab's, unless that is zero.
    pub(crate) fn ratio(&self, peer: Subject) -> Option<f64> {
        let (theirs, ours) = (self.median(peer)?, self.median(Subject::Trimtab)?);
        (peer != Subject::Trimtab && ours > 0.0).then(|| theirs / ours)
    }
}

pub(crate) struct Results {
    wanted: Vec<Workload>,
    pub(crate) rows: Vec<Row>,
    failures: Vec<String>,
}

impl Results {
    /// Starts from what is in `file`, if that exists.
    pub(crate) fn new(wanted: Vec<Workload>, file: Option<&Path>) -> Result<Self> {
        let rows = match file.map(fs::read).transpose() {
            Ok(Some(saved)) => serde_json::from_slice(&saved).context("the samples cannot be decoded")?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context("cannot read the samples"),
            _ => Vec::new(),
        };
        Ok(Self { wanted, rows, failures: Vec::new() })
    }

    pub(crate) fn save(&self, file: &Path) -> Result<()> {
        fs::write(file, serde_json::to_vec(&self.rows)?).with_context(|| format!("cannot write {}", file.display()))
    }

    /// A subject that fails a check has no figures for that round at all.
    pub(crate) fn record(&mut self, subject: Subject, size: usize, outcome: Result<Vec<(Workload, Figures)>>) {
        let mut measured = outcome.unwrap_or_else(|error| {
            eprintln!("{subject} at {size}: FAILED: {error:#}");
            self.failures.push(format!("{subject} at {size}"));
            Vec::new()
        });
        measured.retain(|(workload, _)| self.wanted.contains(workload));
        for (workload, figures) in measured {
            self.add(subject, workload, None, size, &figures);
        }
    }

    pub(crate) fn add(
        &mut self,
        subject: Subject,
        workload: Workload,
        feature: Option<&str>,
        size: usize,
        figures: &[(Metric, f64)],
    ) {
        let shown: Vec<_> =
            figures.iter().map(|&(metric, value)| format!("{} {}", metric.show(value), metric.unit())).collect();
        eprintln!("{subject} at {size}: {}: {}", feature.map_or(workload.to_string(), Into::into), shown.join(", "));
        for &(metric, value) in figures {
            let key = (workload, feature, size, metric);
            let place = self
                .rows
                .binary_search_by(|row| (row.workload, row.feature.as_deref(), row.size, row.metric).cmp(&key));
            let (Ok(at) | Err(at)) = place;
            if place.is_err() {
                self.rows
                    .insert(at, Row { workload, feature: feature.map(Into::into), size, metric, values: [].into() });
            }
            self.rows[at].values.entry(subject).or_default().push(value);
        }
    }

    pub(crate) fn verdict(&self) -> Result<()> {
        ensure!(self.failures.is_empty(), "these runs failed: {}", self.failures.join(", "));
        Ok(())
    }

    /// By size.
    pub(crate) fn of(&self, workload: Workload, metric: Metric) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.workload == workload && row.metric == metric)
    }

    pub(crate) fn json(&self) -> String {
        let line = |row: &Row, subject: &Subject, values: &[f64]| {
            let (workload, size, metric) = (json!(row.name()), row.size, json!(row.metric));
            let median = (median(values) * 1e9).round() / 1e9;
            format!(
                r#"{{"workload":{workload},"size":{size},"subject":"{subject}","metric":{metric},"median":{median}}}"#
            ) + "\n"
        };
        self.rows.iter().flat_map(|row| row.values.iter().map(|(subject, values)| line(row, subject, values))).collect()
    }
}

pub(crate) fn range(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::INFINITY, 0.0), |(low, high), &value| (value.min(low), value.max(high)))
}

/// `values` must not be empty.
pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
