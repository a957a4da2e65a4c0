use std::{fs, net::SocketAddr, path::Path, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use trimtab_cluster::{Fault, Match, Verb};

use super::{connect, free_address, guard};
use crate::support::{Rig, Running, eventually};

async fn until_unready(running: &Running, cause: &str) {
    let is_unready = async || match running.monitor.readiness() {
        Err(problems) if problems.contains(cause) => Ok(()),
        other => Err(other),
    };
    eventually(is_unready).await;
}

async fn presented(address: SocketAddr, bundle: &[u8]) -> Vec<u8> {
    connect(address, bundle).await.unwrap().get_ref().1.peer_certificates().unwrap()[0].to_vec()
}

#[tokio::test]
async fn replicas_that_start_together_share_one_certificate_and_a_restart_writes_nothing() {
    let (rig, first) = (Rig::new().await, free_address());
    let second = std::net::TcpListener::bind((first.ip(), 0)).unwrap().local_addr().unwrap();
    let replica = |address| rig.spawn(guard(rig.serving().address(address).url(format!("https://{first}"))));

    let held = rig.proxy.hold_request(Match::verb(Verb::Create).resource("secrets"));
    let loser = replica(second);
    held.arrived().await;
    assert_eq!(loser.monitor.readiness().unwrap_err(), "webhooks: no certificate yet");
    let winner = replica(first);
    winner.settled().await;
    held.release();
    loser.settled().await;

    rig.until_guarded().await;
    let bundle = rig.bundle().await;
    assert_eq!(presented(first, &bundle).await, presented(second, &bundle).await);

    winner.stop().await;
    rig.take_writes();
    replica(first).settled().await;
    assert_eq!(rig.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_successor_is_trusted_before_it_is_served() {
    let (rig, address) = (Rig::new().await, free_address());
    // The test moves time by editing the record, so no certificate expires however slow the machine is.
    let age = async |shifts: &[(i64, i64)]| {
        let secret = rig.get::<Secret>("test-webhook").await.unwrap();
        let mut all: Vec<serde_json::Value> =
            serde_json::from_slice(&secret.data.unwrap()["certificates.json"].0).unwrap();
        let now = k8s_openapi::jiff::Timestamp::now().as_second();
        for (certificate, (issued, expires)) in all.iter_mut().zip(shifts) {
            (certificate["issued"], certificate["expires"]) = ((now + issued).into(), (now + expires).into());
        }
        rig.patch::<Secret>("test-webhook", json!({"stringData": {"certificates.json": json!(all).to_string()}})).await;
    };
    let restart = async |running: Option<Running>| {
        if let Some(running) = running {
            running.stop().await;
        }
        let running = rig.spawn(guard(rig.serving().address(address)));
        running.settled().await;
        running
    };

    let running = restart(None).await;
    let one = rig.bundle().await;
    let first = presented(address, &one).await;

    age(&[(-9000, 1000)]).await;
    let running = restart(Some(running)).await;
    let both = rig.bundle().await;
    assert!(both.starts_with(&one) && both.len() > one.len());
    assert_eq!(presented(address, &both).await, first);

    age(&[(-9000, 1000), (-2000, 8000)]).await;
    let running = restart(Some(running)).await;
    assert_ne!(presented(address, &both).await, first);
    rig.until_guarded().await;

    age(&[(-9000, -1)]).await;
    let _running = restart(Some(running)).await;
    assert_eq!(rig.bundle().await, both[one.len()..]);
    rig.until_guarded().await;
}

#[tokio::test]
async fn a_running_operator_rotates_and_repairs() {
    let rig = Rig::new().await;
    let _running = rig.spawn(guard(rig.serving().certificate_lifetime(Duration::from_secs(10))));
    rig.until_guarded().await;
    let first = rig.bundle().await;

    let (api, name) = rig.configurations();
    let wipe = json!({"webhooks": [{"name": "widgets.v1.test.trimtab.rs", "clientConfig": {"caBundle": null}}]});
    api.patch(&name, &PatchParams::default(), &Patch::Strategic(wipe)).await.unwrap();
    rig.delete::<Secret>("test-webhook").await;
    rig.until::<Secret>("test-webhook", |_| true).await;

    let has_moved_on = |bundle: &Vec<u8>| !bundle.is_empty() && !bundle.starts_with(&first);
    eventually(async || Some(rig.bundle().await).filter(has_moved_on).ok_or("the first is still there")).await;
    rig.until_guarded().await;
}

#[tokio::test]
async fn an_operator_that_cannot_be_trusted_yet_is_unready_and_says_why() {
    let rig = Rig::new().await;
    let refusal = rig.proxy.inject(Match::writes().resource("validatingwebhookconfigurations"), Fault::status(403));
    let running = rig.spawn(guard(rig.serving()));
    until_unready(&running, "webhooks: cannot write ValidatingWebhookConfiguration").await;
    drop(refusal);
    running.settled().await;
}

fn write_pair(folder: &Path, address: SocketAddr, last_year: i32) -> String {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([address.ip().to_string()]).unwrap();
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap().pem();
    fs::write(folder.join("tls.crt"), &certificate).unwrap();
    fs::write(folder.join("tls.key"), key.serialize_pem()).unwrap();
    certificate
}

#[tokio::test]
async fn files_are_followed_and_nothing_is_written() {
    let (rig, address, folder) = (Rig::new().await, free_address(), tempfile::tempdir().unwrap());
    let running = rig.spawn(guard(rig.serving().address(address).certificate_folder(folder.path())));
    until_unready(&running, "tls.crt: No such file").await;
    write_pair(folder.path(), address, 2001);
    until_unready(&running, "the certificate has expired").await;

    for _ in 0..2 {
        let certificate = write_pair(folder.path(), address, 4000);
        eventually(async || connect(address, certificate.as_bytes()).await).await;
        assert_eq!(running.monitor.readiness(), Ok(()));
    }
    assert_eq!(rig.proxy.count(Match::any()), 0);
}
