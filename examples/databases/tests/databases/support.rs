//! A namespace, and an operator that reaches the cluster through the fault proxy and PostgreSQL through a relay.

use std::{process::Stdio, sync::LazyLock, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use tokio::process::{Child, Command};
use tokio_postgres::{Client, Config, NoTls};
pub(crate) use trimtab::testing::eventually;
use trimtab_cluster::{Cluster, Postgres, Proxy};

use crate::relay::Relay;

const PROGRAM: &str = env!("CARGO_BIN_EXE_databases");

/// Only a test that is going to fail waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start().unwrap());
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let crd = std::process::Command::new(PROGRAM).arg("crds").output().unwrap().stdout;
    Cluster::builder().crd(serde_saphyr::from_slice(&crd).unwrap()).start().unwrap()
});

/// Tests share the server, so each gives its databases and roles a prefix of its own.
pub(crate) struct Rig {
    prefix: &'static str,
    namespace: String,
    pub(crate) databases: Api<DynamicObject>,
    pub(crate) secrets: Api<Secret>,
    pub(crate) admin: Client,
    pub(crate) proxy: Proxy,
    pub(crate) relay: Relay,
}

impl Rig {
    pub(crate) async fn new(prefix: &'static str) -> Self {
        let client = CLUSTER.client().unwrap();
        let namespace: Namespace = from_value(json!({"metadata": {"generateName": "test-"}})).unwrap();
        let namespace = Api::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap().name_any();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("postgres.example.com", "v1", "Database"));
        Self {
            databases: Api::namespaced_with(client.clone(), &namespace, &resource),
            secrets: Api::namespaced(client, &namespace),
            admin: connect(&POSTGRES.url().parse().unwrap()).await.unwrap(),
            proxy: Proxy::start(CLUSTER.config()).await.unwrap(),
            relay: Relay::start(server_address().parse().unwrap()).await,
            prefix,
            namespace,
        }
    }

    /// Starts the operator. Dropping the result kills it.
    pub(crate) fn run(&self) -> Child {
        Command::new(PROGRAM)
            .args(["run", "--namespace", &self.namespace])
            .args(["--health-probe-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"])
            .env("KUBECONFIG", self.proxy.kubeconfig())
            .env("POSTGRES_URL", POSTGRES.url().replace(server_address(), &self.relay.address.to_string()))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    /// Creates the `Database` or gives it this spec. Users are pairs of a name and a Secret.
    pub(crate) async fn apply(&self, name: &str, users: &[(&str, &str)]) {
        let users: Vec<_> = users.iter().map(|(name, secret)| json!({"name": name, "secret": secret})).collect();
        let spec = json!({"name": name, "users": users});
        let (version, metadata) = ("postgres.example.com/v1", json!({"name": "a"}));
        let object = json!({"apiVersion": version, "kind": "Database", "metadata": metadata, "spec": spec});
        self.databases.patch("a", &PatchParams::apply("test").force(), &Patch::Apply(object)).await.unwrap();
    }

    pub(crate) async fn delete(&self) {
        self.databases.delete("a", &DeleteParams::background()).await.unwrap();
    }

    /// Waits until `Ready` is about the present spec and has this reason. Returns the status.
    pub(crate) async fn until(&self, reason: &str) -> Value {
        eventually(async || {
            let mut database = self.databases.get("a").await.unwrap();
            let status = database.data["status"].take();
            let ready = &status["conditions"][0];
            let current = ready["observedGeneration"].as_i64() == database.metadata.generation;
            if current && ready["reason"] == reason { Ok(status) } else { Err(status) }
        })
        .await
    }

    pub(crate) async fn until_gone(&self) {
        eventually(async || self.databases.get_opt("a").await.unwrap().map_or(Ok(()), |left| Err(left.data))).await;
    }

    /// This test's databases and then its roles, each in order.
    pub(crate) async fn on_server(&self) -> Vec<String> {
        let query = "SELECT 1, datname FROM pg_database WHERE starts_with(datname, $1)
                     UNION SELECT 2, rolname FROM pg_roles WHERE starts_with(rolname, $1) ORDER BY 1, 2";
        self.admin.query(query, &[&self.prefix]).await.unwrap().iter().map(|row| row.get(1)).collect()
    }

    pub(crate) async fn password(&self, secret: &str) -> Vec<u8> {
        self.secrets.get(secret).await.unwrap().data.unwrap().remove("password").unwrap().0
    }

    /// Logs in as an application would.
    pub(crate) async fn log_in(
        &self,
        database: &str,
        user: &str,
        secret: &str,
    ) -> Result<Client, tokio_postgres::Error> {
        let mut config: Config = POSTGRES.url().parse().unwrap();
        connect(config.dbname(database).user(user).password(self.password(secret).await)).await
    }
}

fn server_address() -> &'static str {
    POSTGRES.url().split(['@', '/']).nth(3).unwrap()
}

async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
