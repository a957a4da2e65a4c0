//! What users and administrators see.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use trimtab_cluster::Match;

use crate::support::{Rig, eventually};

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap()
}

#[tokio::test]
async fn the_sample_works_and_passwords_follow_their_secrets_and_never_reach_the_server() {
    let rig = Rig::new("shop").await;
    let sample: Value = serde_saphyr::from_str(include_str!("../../samples/shop.yaml")).unwrap();
    let users = sample["spec"]["users"].as_array().unwrap().iter();
    let users: Vec<_> = users.map(|user| (user["name"].as_str().unwrap(), user["secret"].as_str().unwrap())).collect();
    rig.apply(sample["spec"]["name"].as_str().unwrap(), &users).await;
    let mut operator = rig.run();
    rig.until("Reconciled").await;
    assert_eq!(rig.on_server().await, ["shop", "shop-app", "shop-reports"]);
    assert!(rig.log_in("shop", "shop-app", "shop-reports").await.is_err());
    let password = String::from_utf8(rig.password("shop-app").await).unwrap();
    assert!(!rig.relay.take_statements().concat().contains(&password));

    // A restart, with one password edited in its Secret and the other changed on the server.
    operator.kill().await.unwrap();
    rig.proxy.clear_log();
    let edit = Patch::Merge(json!({"stringData": {"password": "it's new"}}));
    rig.secrets.patch("shop-app", &PatchParams::default(), &edit).await.unwrap();
    rig.admin.batch_execute(r#"ALTER ROLE "shop-reports" PASSWORD 'drift'"#).await.unwrap();
    let _operator = rig.run();
    for user in ["shop-app", "shop-reports"] {
        eventually(async || rig.log_in("shop", user, user).await).await;
    }
    assert_eq!((rig.relay.take_statements().len(), rig.proxy.count(Match::writes())), (2, 0));

    // An open session and a table of its own do not keep the database from going.
    let session = rig.log_in("shop", "shop-app", "shop-app").await.unwrap();
    session.batch_execute("CREATE SCHEMA app; CREATE TABLE app.orders ()").await.unwrap();
    rig.delete().await;
    rig.until_gone().await;
    assert_eq!(rig.on_server().await, [""; 0]);
}

#[tokio::test]
async fn names_are_only_ever_data() {
    let rig = Rig::new("odd").await;
    let (database, user) = (r#"odd "db"; SELECT 1 --"#, r#"odd'é\"; CREATE ROLE odd_extra; --"#);
    let _operator = rig.run();
    rig.apply(database, &[(user, "odd")]).await;
    rig.until("Reconciled").await;
    rig.log_in(database, user, "odd").await.unwrap();

    for (bad, cause) in [(&*"odd".repeat(22), "1 to 63 bytes"), ("odd\0", "NUL"), ("public", "is reserved")] {
        rig.apply(database, &[(bad, "odd")]).await;
        let status = rig.until("Invalid").await;
        assert!(message(&status).contains(cause), "{status}");
        assert_eq!(rig.on_server().await, [database, user]);
    }
    rig.delete().await;
    rig.until_gone().await;
    assert_eq!(rig.on_server().await, [""; 0]);
}

#[tokio::test]
async fn a_strangers_role_and_database_are_neither_taken_nor_dropped() {
    let rig = Rig::new("theirs").await;
    rig.admin.batch_execute("CREATE ROLE theirs_role").await.unwrap();
    rig.admin.batch_execute("CREATE DATABASE theirs").await.unwrap();
    let _operator = rig.run();

    rig.apply("theirs", &[("theirs_role", "a")]).await;
    assert_eq!(message(&rig.until("NotOwned").await), r#"roles: role theirs_role: role "theirs_role" already exists"#);
    rig.apply("theirs", &[]).await;
    assert_eq!(message(&rig.until("NotOwned").await), r#"database: database "theirs" already exists"#);

    rig.delete().await;
    rig.until_gone().await;
    assert_eq!(rig.on_server().await, ["theirs", "theirs_role"]);
}

#[tokio::test]
async fn a_user_who_still_owns_a_table_is_not_dropped_and_no_user_reaches_another_database() {
    let (rig, neighbour) = (Rig::new("owner").await, Rig::new("neighbour").await);
    let _operators = (rig.run(), neighbour.run());
    rig.apply("owner", &[("owner-app", "app")]).await;
    neighbour.apply("neighbour", &[]).await;
    rig.until("Reconciled").await;
    neighbour.until("Reconciled").await;
    let refused = rig.log_in("neighbour", "owner-app", "app").await.unwrap_err();
    assert!(refused.as_db_error().unwrap().message().contains("permission denied"), "{refused:?}");

    let session = rig.log_in("owner", "owner-app", "app").await.unwrap();
    session.batch_execute("CREATE SCHEMA app; CREATE TABLE app.orders ()").await.unwrap();
    rig.apply("owner", &[]).await;
    assert!(message(&rig.until("Failed").await).contains("some objects depend on it"));

    session.batch_execute("DROP SCHEMA app CASCADE").await.unwrap();
    rig.until("Reconciled").await;
    assert_eq!(rig.on_server().await, ["owner"]);
}
