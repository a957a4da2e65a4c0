//! Requests that no API server would send.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trimtab::{
    Operator,
    webhook::{Review, Webhook},
};

use super::{connect, free_address};
use crate::support::{Rig, Widget, in_time};

const PATH: &str = "/validate-test-trimtab-rs-v1-widget";

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause() {
    let (rig, address) = (Rig::new().await, free_address());
    let warn = Webhook::validating(async |_: Widget, review: Review<Widget>| {
        review.warn("mind the gap");
        Ok(())
    });
    let running = rig.spawn(Operator::new("test").webhook(warn).webhook_serving(rig.serving().address(address)));
    running.settled().await;
    let bundle = rig.bundle().await;
    let send = async |line: &str, content_type: &str, length: usize, body: &str| {
        let (mut stream, mut answer) = (connect(address, &bundle).await.unwrap(), String::new());
        let head = format!("{line} HTTP/1.0\r\nContent-Type: {content_type}\r\nContent-Length: {length}");
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        _ = in_time(stream.read_to_string(&mut answer)).await;
        format!("{} {}", &answer[9..12], answer.split_once("\r\n\r\n").unwrap().1.trim())
    };
    let (json, line) = ("application/json", format!("POST {PATH}"));
    let post = async |body: &str| send(&line, json, body.len(), body).await;

    assert_eq!(send("POST /convert", json, 0, "").await, "404 no webhook has this path");
    assert_eq!(send(&format!("GET {PATH}"), json, 0, "").await, "405 a webhook takes only POST");
    assert_eq!(send(&line, "text/plain", 0, "").await, "415 the Content-Type must be application/json");
    assert_eq!(send(&line, json, 8 << 20, "").await, "413 the body is over 7 MiB", "without waiting for it");
    let deep = format!(r#"{{"request": {{"object": {}"#, "[".repeat(10_000));
    for (body, cause) in [("", "EOF"), ("{}", "missing field `request`"), (&deep, "recursion limit")] {
        let answer = post(body).await;
        assert!(answer.starts_with("400 the body is not an AdmissionReview") && answer.contains(cause), "{answer}");
    }

    let review = async |value: Value| {
        let object = json!({"metadata": {}, "spec": {"value": value}});
        let answer = post(&json!({"request": {"uid": "u", "operation": "CREATE", "object": object}}).to_string()).await;
        serde_json::from_str::<Value>(answer.strip_prefix("200 ").unwrap()).unwrap()["response"].take()
    };
    let undecodable = review(json!(5)).await;
    assert_eq!(undecodable["allowed"], false);
    assert!(undecodable["status"]["message"].as_str().unwrap().contains("cannot be decoded at spec.value"));
    assert_eq!(review(json!("5")).await, json!({"uid": "u", "allowed": true, "warnings": ["mind the gap"]}));
}
