//! `/metrics`, and the dashboard and alert rules that rely on it.

use std::collections::{BTreeMap, BTreeSet};

use prometheus_parse::{Sample, Scrape, Value};

use super::Replica;
use crate::support::{Rig, get};

const DASHBOARD: &str = include_str!("../../../../../deploy/dashboard.json");
const ALERTS: &str = include_str!("../../../../../deploy/alerts.yaml");
const MANUAL: &str = include_str!("../../../../../docs/operations.md");

/// controller-runtime's series, and their labels.
const CONVENTIONAL: &[(&str, &[&str])] = &[
    ("controller_runtime_reconcile_total", &["controller", "result"]),
    ("controller_runtime_reconcile_errors_total", &["controller"]),
    ("controller_runtime_reconcile_panics_total", &["controller"]),
    ("controller_runtime_reconcile_timeouts_total", &["controller"]),
    ("controller_runtime_terminal_reconcile_errors_total", &["controller"]),
    ("controller_runtime_reconcile_time_seconds_bucket", &["controller"]),
    ("controller_runtime_active_workers", &["controller"]),
    ("controller_runtime_max_concurrent_reconciles", &["controller"]),
    ("workqueue_depth", &["controller", "name", "priority"]),
    ("workqueue_adds_total", &["controller", "name"]),
    ("workqueue_retries_total", &["controller", "name"]),
    ("workqueue_queue_duration_seconds_bucket", &["controller", "name"]),
    ("workqueue_work_duration_seconds_bucket", &["controller", "name"]),
    ("workqueue_unfinished_work_seconds", &["controller", "name"]),
    ("workqueue_longest_running_processor_seconds", &["controller", "name"]),
    ("rest_client_requests_total", &["code", "host", "method"]),
    ("leader_election_master_status", &["name"]),
    ("leader_election_slowpath_total", &["name"]),
    #[cfg(target_os = "linux")]
    ("process_cpu_seconds_total", &[]),
    #[cfg(target_os = "linux")]
    ("process_resident_memory_bytes", &[]),
];

/// The name and labels of each series of an operator that has had nothing to do.
async fn series_at_start() -> BTreeMap<String, BTreeSet<String>> {
    let rig = Rig::new().await;
    let (_, text) = get(Replica::start(&rig, &[]).await.process.metrics, "/metrics").await.unwrap();
    let samples = Scrape::parse(text.lines().map(|line| Ok(line.to_owned()))).unwrap().samples;

    // The parser skips what it cannot read.
    let lines_of = |sample: &Sample| if let Value::Histogram(buckets) = &sample.value { buckets.len() } else { 1 };
    assert_eq!(samples.iter().map(lines_of).sum::<usize>(), text.lines().filter(|line| !line.starts_with('#')).count());
    assert!(samples.iter().all(|s| s.metric.ends_with("_total") == matches!(s.value, Value::Counter(_))), "{text}");
    let entry = |sample: Sample| {
        let suffix = if matches!(sample.value, Value::Histogram(_)) { "_bucket" } else { "" };
        (sample.metric + suffix, sample.labels.keys().cloned().collect())
    };
    samples.into_iter().map(entry).collect()
}

#[tokio::test]
async fn the_conventional_series_exist_from_the_start_and_ours_are_in_the_manual() {
    let series = series_at_start().await;
    for (name, labels) in CONVENTIONAL {
        assert_eq!(series.get(*name), Some(&labels.iter().map(ToString::to_string).collect()), "{name}");
    }
    for ours in series.keys().filter(|name| name.starts_with("trimtab_")) {
        assert!(MANUAL.contains(&format!("`{ours}`")), "{ours}");
    }
}

fn queries(document: &serde_json::Value) -> Vec<&str> {
    let members = document.as_object().into_iter().flat_map(|object| object.values());
    let inner = members.chain(document.as_array().into_iter().flatten()).flat_map(queries);
    inner.chain(document["expr"].as_str()).collect()
}

/// The words of a query that are neither PromQL's, nor values, nor labels that Prometheus adds.
fn names_in(query: &str) -> impl Iterator<Item = &str> {
    const NOT_OURS: &str = "sum max by without and rate increase histogram_quantile le job instance namespace";
    let unquoted = query.split('"').step_by(2);
    let words = unquoted.flat_map(|part| part.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.filter(|word| word.starts_with(char::is_alphabetic) && !NOT_OURS.split(' ').any(|known| known == *word))
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_series_and_label_in_the_dashboard_and_the_alerts_exists() {
    let series = series_at_start().await;
    for document in [serde_json::from_str(DASHBOARD).unwrap(), serde_saphyr::from_str(ALERTS).unwrap()] {
        let queries = queries(&document);
        assert!(!queries.is_empty());
        for query in queries {
            let labels: Vec<_> = names_in(query).filter_map(|name| series.get(name)).flatten().collect();
            let exists = |name: &&str| series.contains_key(*name) || labels.iter().any(|label| label == name);
            assert_eq!(names_in(query).find(|name| !exists(name)), None, "in {query}");
        }
    }
}

#[tokio::test]
async fn the_number_of_workers_can_be_set_from_outside() {
    let rig = Rig::new().await;
    let replica = Replica::start(&rig, &["--max-concurrent-reconciles=3"]).await;
    assert_eq!(replica.process.metric("controller_runtime_max_concurrent_reconciles{").await, 3.0);
}
