//! `webpage plan` and `webpage explain`, as a user runs them.

use std::{fs, net::SocketAddr, path::Path};

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};

use crate::support::{PROGRAM, Process, Rig, eventually, get};

/// What it printed: to its output if it succeeded, and otherwise to both.
async fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

async fn plan(rig: &Rig) -> Result<String, String> {
    output(
        Command::new(PROGRAM).args(["plan", "--namespace", &rig.namespace]).env("KUBECONFIG", rig.proxy.kubeconfig()),
    )
    .await
}

async fn explain(temporary: &Path, args: &[&str]) -> Result<String, String> {
    output(Command::new(PROGRAM).arg("explain").args(args).env("TMPDIR", temporary)).await
}

/// All that an operator could have touched, with its versions.
async fn everything(rig: &Rig) -> Vec<Value> {
    let mut all = Vec::new();
    for (group, kind) in [
        ("example.com", "WebPage"),
        ("", "ConfigMap"),
        ("", "Service"),
        ("", "Event"),
        ("apps", "Deployment"),
        ("networking.k8s.io", "Ingress"),
        ("coordination.k8s.io", "Lease"),
    ] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::namespaced_with(rig.client.clone(), &rig.namespace, &resource);
        all.push(json!(api.list(&Default::default()).await.unwrap().items));
    }
    all
}

#[tokio::test]
async fn plan_shows_a_page_that_was_edited_while_the_operator_was_stopped_and_changes_nothing() {
    let rig = Rig::new().await;
    rig.apply("hello", json!({"html": "<h1>Old</h1>"})).await;
    let mut operator = rig.run().await;
    rig.until_reason("hello", "Progressing").await;
    operator.child.kill().await.unwrap();
    assert_eq!(plan(&rig).await.unwrap(), "1 primary: no changes. Nothing was stored.\n");

    rig.apply("hello", json!({"html": "<h1>New</h1>"})).await;
    rig.apply("fresh", json!({"html": "<h1>Fresh</h1>", "host": "fresh.example.com"})).await;
    let before = everything(&rig).await;
    let text = plan(&rig).await.unwrap().replace(&rig.namespace, "NS");
    for part in [
        "~ change ConfigMap NS/hello, for WebPage hello\n    data:\n  -   index.html: <h1>Old</h1>\n  +   index.html: <h1>New</h1>\n",
        "+ create Deployment NS/fresh, for WebPage fresh\n",
        "- example.com/unpublish\n",
        "! WebPage NS/fresh would wait: Deployment NS/fresh is not ready yet\n",
        "2 primaries: 3 to create, 3 to change. Nothing was stored.\n",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(everything(&rig).await, before);

    rig.apply("fresh", json!({"html": "", "replicas": -1})).await;
    let failure = plan(&rig).await.unwrap_err();
    assert!(failure.contains("would fail: cannot apply Deployment") && failure.contains("spec.replicas"), "{failure}");
}

#[tokio::test]
async fn explain_finds_the_process_that_serves_a_page() {
    let (rig, other, temporary) = (Rig::new().await, Rig::new().await, tempdir().unwrap());
    let temporary = temporary.path();
    assert!(explain(temporary, &["hello"]).await.unwrap_err().contains("no `webpage run` or `dev` was found"));

    let start = async |rig: &Rig| {
        let elect = ["--leader-elect", "--leader-election-lease-duration=1h", "--leader-election-namespace"];
        let args = [&elect[..], &[&rig.namespace, "--namespace", &rig.namespace]].concat();
        let process = Process::start_in(temporary, rig.proxy.kubeconfig(), &args);
        process.until_ready().await;
        process
    };
    let (mut leader, _standby, _stranger) = (start(&rig).await, start(&rig).await, start(&other).await);
    rig.apply("hello", json!({"html": "", "footerFrom": "footer"})).await;
    let waits = format!("ConfigMap {}/footer does not exist (NotFound)", rig.namespace);
    let told = async |args: &[&str], words: &str| {
        eventually(async || {
            explain(temporary, args).await.and_then(|it| if it.contains(words) { Ok(it) } else { Err(it) })
        })
        .await
    };
    let text = told(&["hello"], &waits).await;
    assert!(text.matches("In a browser").count() == 1 && !text.contains("stands by"), "{text}");
    assert_eq!(explain(temporary, &[]).await.unwrap().matches("Operator webpage").count(), 3);
    let unknown = explain(temporary, &["hello", "-n", &other.namespace]).await.unwrap_err();
    assert!(unknown.contains("webpage has no primary named"), "{unknown}");

    leader.child.kill().await.unwrap();
    told(&["hello"], "this replica stands by").await;
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 2, "the file of the dead is cleared away");
}

#[tokio::test]
async fn the_page_shows_the_clusters_text_as_text_and_only_on_loopback() {
    let (rig, temporary) = (Rig::new().await, tempdir().unwrap());
    rig.apply("plain", json!({"html": ""})).await;
    rig.apply("odd", json!({"html": "", "footerFrom": "<script>\"&"})).await;
    let _process = Process::start_in(temporary.path(), rig.proxy.kubeconfig(), &["--namespace", &rig.namespace]);
    rig.until_reason("odd", "NotFound").await;
    let text = explain(temporary.path(), &[]).await.unwrap();
    let address: SocketAddr = text.trim_end_matches(['/', '\n']).rsplit('/').next().unwrap().parse().unwrap();
    assert!(address.ip().is_loopback());

    let escaped = "&lt;script&gt;&quot;&amp;";
    for (path, parts) in [
        ("/", &[escaped, "Deployment (progressing)", "WebPage (example.com/v1)", "of 16"][..]),
        ("/?name=odd", &[escaped, "Waits for"]),
        ("/?name=%3Cscript%3E%22%26", &[escaped, "no primary named"]),
        ("/?search=%3Cscript%3E%22%26", &[escaped, "None found"]),
    ] {
        let has_all = |(_, page): &(u16, String)| parts.iter().all(|part| page.contains(part));
        let (_, page) = eventually(async || get(address, path).await.filter(has_all).ok_or(path)).await;
        assert!(!page.contains("<script"), "{page}");
    }

    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\nHost: rebound.example.com\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.0 403") && !answer.contains("odd"), "{answer}");
    let refusal =
        output(Command::new(PROGRAM).args(["manifests", "--image=i", "--explain-bind-address=0.0.0.0:8082"])).await;
    assert!(refusal.unwrap_err().contains("use a loopback address"));
}
