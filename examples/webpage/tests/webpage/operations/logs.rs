//! What the log looks like, and settings from the environment.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use trimtab_cluster::{Fault, Match};

use super::in_time;
use crate::support::{PROGRAM, Rig};

#[tokio::test]
async fn off_a_terminal_each_line_is_json_and_a_failure_is_told_once_with_its_object_and_cause() {
    let rig = Rig::new().await;
    let operator = rig.run().await;
    let _reset = rig.proxy.inject(Match::writes().resource("services"), Fault::reset().times(1));
    rig.apply("a", json!({"html": ""})).await;
    rig.until_reason("a", "Progressing").await;

    let lines: Vec<Value> = operator.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let errors: Vec<_> = lines.iter().filter(|line| line["level"] == "ERROR").collect();
    let [error] = errors[..] else { panic!("{errors:#?}") };
    let (object, uid) = (format!("{}/a", rig.namespace), rig.pages.get("a").await.unwrap().metadata.uid);
    assert_eq!(error["message"], format!("cannot apply Service {object}: connection closed before message completed"));
    let woken_by = format!("WebPage {object}");
    assert_eq!(
        error["span"],
        json!({"name": "pass", "controller": "pages", "kind": "WebPage", "object": object, "uid": uid, "woken_by": woken_by})
    );
}

#[tokio::test]
async fn settings_can_come_from_the_environment() {
    let rig = Rig::new().await;
    rig.apply("a", json!({"html": ""})).await;
    let settings = [
        ("HEALTH_PROBE_BIND_ADDRESS", "0"),
        ("METRICS_BIND_ADDRESS", "0"),
        ("WATCH_NAMESPACE", &rig.namespace),
        ("LEADER_ELECT", "true"),
        ("LEADER_ELECTION_NAMESPACE", &rig.namespace),
        ("LEADER_ELECTION_ID", "ours"),
        ("LOG_FORMAT", "text"),
        ("RUST_LOG", "trimtab::write=debug"),
    ];
    let mut command = Command::new(PROGRAM);
    command.arg("run").env("KUBECONFIG", rig.proxy.kubeconfig()).envs(settings);
    let mut process = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();

    let line = in_time(BufReader::new(process.stderr.take().unwrap()).lines().next_line()).await.unwrap().unwrap();
    assert!(line.ends_with(&format!("trimtab::write: patch WebPage {}/a", rig.namespace)), "{line}");
    assert!(rig.proxy.count(Match::writes().resource("leases").name("ours")) > 0);
    let is_about_objects =
        |request: &trimtab_cluster::Request| request.path != "/version" && request.group != "authorization.k8s.io";
    let mut requests = rig.proxy.requests(Match::any()).into_iter().filter(is_about_objects);
    assert!(requests.all(|request| request.namespace.as_ref() == Some(&rig.namespace)));
}
