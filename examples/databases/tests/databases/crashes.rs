//! `SIGKILL` at every write, to the cluster or to PostgreSQL.

use tokio::time::sleep;
use trimtab_cluster::Match;

use crate::support::{PATIENCE, Rig};

/// Starts the operator and kills it at its first write, before or after that is `delivered`. Returns the write, or
/// `None` if the `goal` is reached without one.
async fn kill_at_next_write(rig: &Rig, delivered: bool, goal: impl Future) -> Option<String> {
    let [primary, secret] = ["databases", "secrets"].map(|resource| {
        let writes = Match::writes().resource(resource);
        if delivered { rig.proxy.hold_response(writes) } else { rig.proxy.hold_request(writes) }
    });
    let statement = rig.relay.trap(delivered);
    let mut operator = rig.run();
    let (write, held) = tokio::select! {
        request = primary.arrived() => {
            let part = ["finalizers", "annotations", "status"].into_iter().find(|part| request.body.contains(part));
            (part.map(String::from), Some(primary))
        }
        request = secret.arrived() => (Some(format!("{:?} Secret", request.verb)), Some(secret)),
        text = statement => (Some(text.unwrap().split(' ').take(2).collect::<Vec<_>>().join(" ")), None),
        _ = goal => (None, None),
    };
    operator.kill().await.unwrap();
    held.into_iter().for_each(|held| held.reset());
    write
}

/// Gets to the goal with two crashes for each write. Returns the writes.
async fn crawl(rig: &Rig, goal: impl AsyncFn()) -> Vec<String> {
    let mut writes = Vec::new();
    while let Some(write) = kill_at_next_write(rig, false, goal()).await {
        writes.push(write);
        assert!(writes.len() < 20, "there is no progress: {writes:?}");
        // The last write reaches the goal, so only the write itself can be waited for.
        kill_at_next_write(rig, true, sleep(PATIENCE)).await.unwrap();
    }
    writes
}

const CREATION: [&str; 8] = [
    "finalizers",
    "Apply Secret",
    "annotations",
    "CREATE ROLE",
    "annotations",
    "CREATE DATABASE",
    "ALTER DATABASE",
    "status",
];

#[tokio::test]
async fn killed_before_and_after_every_write_it_makes_each_once_and_leaves_nothing() {
    let rig = Rig::new("crawl").await;
    let reconciled = async || drop(rig.until("Reconciled").await);

    rig.apply("crawl", &[("crawl-one", "one")]).await;
    assert_eq!(crawl(&rig, reconciled).await, CREATION);
    rig.log_in("crawl", "crawl-one", "one").await.unwrap();
    let oid = rig.until("Reconciled").await["oid"].clone();

    rig.apply("crawled", &[("crawl-two", "two")]).await;
    let writes = ["Apply Secret", "annotations", "CREATE ROLE", "REVOKE ALL", "annotations", "ALTER DATABASE"];
    assert_eq!(crawl(&rig, reconciled).await, [&writes[..], &["Delete Secret", "status"]].concat());
    assert_eq!(
        (rig.on_server().await, &rig.until("Reconciled").await["oid"]),
        (vec!["crawled".into(), "crawl-two".into()], &oid)
    );
    rig.log_in("crawled", "crawl-two", "two").await.unwrap();

    rig.delete().await;
    let writes = ["DROP DATABASE", "annotations", "DROP ROLE", "annotations", "Delete Secret", "finalizers"];
    assert_eq!(crawl(&rig, async || rig.until_gone().await).await, writes);
    assert_eq!(rig.on_server().await, [""; 0]);
}

#[tokio::test]
async fn deleted_after_a_crash_at_any_point_of_its_creation_it_leaves_nothing() {
    let rig = Rig::new("half").await;
    for point in 1..CREATION.len() {
        rig.apply("half", &[("half-one", "one")]).await;
        for write in &CREATION[..point] {
            let patience = sleep(PATIENCE);
            assert_eq!(kill_at_next_write(&rig, true, patience).await.unwrap(), *write);
        }
        rig.delete().await;
        let mut operator = rig.run();
        rig.until_gone().await;
        operator.kill().await.unwrap();

        assert_eq!(rig.on_server().await, [""; 0], "after {}", CREATION[point - 1]);
        let statements = rig.relay.take_statements();
        for token in statements.iter().filter_map(|text| text.strip_prefix("CREATE DATABASE \"")?.get(..32)) {
            let unnamed = rig.admin.query("SELECT FROM pg_database WHERE datname = $1", &[&token]).await.unwrap();
            assert!(unnamed.is_empty(), "after {}", CREATION[point - 1]);
        }
    }
}
