//! What the operator did, for whoever reads a failed test.

use std::time::Instant;

use serde_json::Value;
use trimtab_cluster::{Match, Request, Verb};

use super::Sandbox;
use crate::{Monitor, json::items};

/// An operator that loops would bury the failure.
const MAX_LINES: usize = 200;

pub(super) fn of(sandbox: &Sandbox, notes: &[(Instant, &str)], monitor: &Monitor) -> String {
    let is_news = |request: &&Request| Match::writes().matches(request) || request.status == Some(403);
    let requests = sandbox.history(&Match::any());
    let mut steps: Vec<_> = requests.iter().filter(is_news).map(|request| (request.started, line(request))).collect();
    steps.extend(notes.iter().map(|(at, note)| (*at, format!("-- {note}"))));
    steps.sort();

    let mut lines = vec![format!("What the operator did in the namespace {}:", sandbox.namespace)];
    let (start, left_out) = (steps.first().map(|(at, _)| *at), steps.len().saturating_sub(MAX_LINES));
    lines.extend(steps.is_empty().then(|| "  it wrote nothing".into()));
    lines.extend((left_out > 0).then(|| format!("  {left_out} earlier steps are left out")));
    for (at, step) in &steps[left_out..] {
        lines.push(format!("{:7.2}s  {step}", at.duration_since(start.unwrap_or(*at)).as_secs_f64()));
    }
    lines.extend(monitor.readiness().err().map(|why| format!("The operator is not ready: {why}")));
    let unready = monitor.unready_primaries().into_iter();
    lines.extend(unready.map(|(primary, why)| format!("{primary} is not ready: {}: {why}", why.ready_reason())));
    lines.join("\n")
}

/// Such as `Patch widgets/a/status`.
pub(super) fn name_of(request: &Request) -> String {
    let path = [Some(request.resource.as_str()), request.name.as_deref(), request.subresource.as_deref()];
    format!("{:?} {}", request.verb, path.into_iter().flatten().collect::<Vec<_>>().join("/"))
}

/// Only Events and statuses are quoted. Any other body could hold a secret.
fn line(request: &Request) -> String {
    let (body, text) = (request.json().unwrap_or_default(), |value: &Value| value.as_str().unwrap_or("").to_owned());
    let mut parts = match (request.verb, &*request.resource) {
        (Verb::Apply, "events") => {
            vec![format!("Event {} {}: {}", text(&body["type"]), text(&body["reason"]), text(&body["message"]))]
        }
        _ => vec![name_of(request)],
    };
    for (field, value) in body["status"].as_object().filter(|_| request.subresource.is_some()).into_iter().flatten() {
        let condition = |it: &Value| format!("{}={} ({})", text(&it["type"]), text(&it["status"]), text(&it["reason"]));
        match field.as_str() {
            "conditions" => parts.extend(items(value).iter().map(condition)),
            _ => parts.push(format!("{field}={value}")),
        }
    }
    match request.status {
        Some(200..300) => {}
        Some(code) => parts.push(format!("-> {code}")),
        None => parts.push("-> no answer".into()),
    }
    parts.join(" ")
}
