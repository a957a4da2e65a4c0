use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use trimtab::{Context, Controller, Done, Election, Error, Operator};

use super::secret;
use crate::support::{Rig, Running, Widget, config_map, eventually, value_of};

/// With single spaces, and `NS` for the namespace.
fn explain(rig: &Rig, running: &Running, name: &str) -> String {
    let text = running.monitor.explain(name).unwrap().replace(&rig.namespace, "NS");
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[tokio::test]
async fn a_primary_is_explained_from_its_wait_until_after_it_has_gone() {
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        cx.apply(config_map("fixed", "same")).await?;
        let input = cx.require::<ConfigMap>("input").await?;
        cx.apply(config_map("copy", value_of(&input))).await?;
        Ok(Done::new())
    };
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "")).await;
    let running = rig.run(Controller::new("copier", reconcile).owns::<ConfigMap>()).await;
    let waiting =
        ["State waiting\n", "Waits for ConfigMap NS/input does not exist (NotFound)\n", "ago, for start-up\n"];
    assert_says(&explain(&rig, &running, "a"), &waiting);
    assert_eq!(running.monitor.explain("b"), None);

    rig.create(config_map("input", "private text")).await;
    running.settled().await;
    let text = explain(&rig, &running, &format!("{}/a", rig.namespace));
    let last = "ago, for a change to ConfigMap NS/input
skipped ConfigMap NS/fixed already as asked
read ConfigMap NS/input
wrote ConfigMap NS/copy apply
wrote Widget NS/a update the status
ended ready after";
    let children = "Children\nConfigMap NS/copy ready\nConfigMap NS/fixed ready\n";
    assert_says(&text, &[last, children, "ConfigMap NS/input anything\n", "read ConfigMap NS/input not found\n"]);
    assert!(!text.contains("private text"));

    for round in 0..10 {
        rig.patch::<Widget>("a", json!({"spec": {"value": round.to_string()}})).await;
        running.settled().await;
    }
    rig.delete::<Widget>("a").await;
    running.settled().await;
    let text = explain(&rig, &running, "a");
    assert!(text.contains("State gone\n") && text.matches(" pass: ").count() == 5, "{text}");
}

#[tokio::test]
async fn a_failure_is_explained_without_the_secret_that_it_quotes() {
    let reconcile = async |_: &Widget, cx: &Context<Widget>| -> trimtab::Result<Done> {
        let password = cx.require::<Secret>("db").await?.data.unwrap().remove("password").unwrap().0;
        Err(Error::retry(format!("{} was refused\u{1b}[2J", String::from_utf8(password)?)))
    };
    let (rig, hour) = (Rig::new().await, Duration::from_secs(3600));
    rig.create(secret("db", "open-sesame")).await;
    rig.create(Widget::with("a", "")).await;
    let running = rig.run(Controller::new("login", reconcile).reads::<Secret>().backoff(hour, hour)).await;

    let text = explain(&rig, &running, "a");
    assert_says(&text, &["State failing\n", r"Error [redacted] was refused\u{1b}[2J", "min for a retry, or sooner"]);
    assert!(!text.contains("sesame"), "{text}");
}

#[tokio::test]
async fn a_primary_that_moves_to_another_shard_is_explained_there_and_the_others_say_where() {
    let rig = Rig::new().await;
    let names: Vec<_> = (0..40).map(|number| format!("w{number}")).collect();
    for name in &names {
        rig.create(Widget::with(name, "")).await;
    }
    let replica = || {
        let idle = Controller::new("idle", async |_: &Widget, _: &Context<Widget>| Ok(Done::new()));
        let election = Election::new().namespace(&rig.namespace).retry_period(Duration::from_millis(200)).sharded();
        rig.spawn(Operator::new("test").controller(idle).leader_election(election))
    };
    let until_each_is_explained_once = async |replicas: &[&Running]| {
        eventually(async || {
            let explained =
                |replica: &&Running| names.iter().filter_map(|name| replica.monitor.explain(name)).collect();
            let answers: Vec<Vec<_>> = replicas.iter().map(explained).collect();
            let runs = |text: &&String| text.contains("Next pass");
            let shard = |text: &String| text.lines().find(|line| line.contains("held by")).map(str::to_owned);
            let shards = |texts: &Vec<String>| texts.iter().filter_map(shard).collect::<Vec<_>>();
            let agree = answers.iter().all(|texts| shards(texts) == shards(&answers[0]) && texts.len() == names.len());
            let is_shared = answers.iter().all(|texts| texts.iter().any(|text| runs(&text)))
                && answers.iter().flatten().filter(runs).count() == names.len();
            if agree && is_shared && shards(&answers[0]).len() == names.len() { Ok(()) } else { Err(answers) }
        })
        .await;
    };
    let first = replica();
    until_each_is_explained_once(&[&first]).await;
    until_each_is_explained_once(&[&first, &replica()]).await;
}
