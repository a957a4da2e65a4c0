//! What a test runs, and where.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, Config, api::ObjectMeta};
use trimtab_cluster::{Cluster, install_crd};

use super::{OrFail, Sandbox, Trial, eventually};
use crate::{Error, Operator, files::Manifest, manifests::Account, permission::Place, scope::Extent};

/// Tests have no `main` in which to share a cluster. It goes when their process does.
static SHARED: OnceLock<Result<Cluster, String>> = OnceLock::new();

/// An operator to test, and the cluster to test it on.
#[derive(Clone)]
#[must_use]
pub struct Harness {
    build: Arc<dyn Fn() -> Operator + Send + Sync>,
    crds: Vec<CustomResourceDefinition>,
    site: Option<Site>,
}

#[derive(Clone)]
struct Site {
    admin: Config,
    has_controllers: bool,
}

impl Site {
    fn of(cluster: &Cluster) -> Self {
        Self { admin: cluster.config(), has_controllers: cluster.has_controllers() }
    }
}

impl Harness {
    /// `operator` is called again for each restart.
    ///
    /// Whatever its settings, it watches only the trial's namespace, and runs without leader election and
    /// without webhooks.
    pub fn new(operator: impl Fn() -> Operator + Send + Sync + 'static) -> Self {
        Self { crds: operator().crds(), build: Arc::new(operator), site: None }
    }

    /// Also installs the definition of a kind that the operator uses and does not reconcile.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// Runs on `cluster`, in place of the one that the tests of this process share.
    ///
    /// Primaries that have no namespace need this, or each test's operator would serve every test's.
    pub fn on(mut self, cluster: &Cluster) -> Self {
        self.site = Some(Site::of(cluster));
        self
    }

    /// Installs the CRDs, makes a namespace and the operator's role there, starts the operator and lets it settle.
    pub async fn start(&self) -> Trial {
        let operator = (self.build)();
        operator.validate().or_fail("the operator is not valid");
        let site = match self.site.clone() {
            Some(site) => site,
            None => self.shared_site().await,
        };
        let sandbox = Sandbox::open(site.admin, Some(&operator.name)).await;
        for crd in &self.crds {
            install_crd(&sandbox.client, crd).await.or_fail("cannot install a CRD");
        }
        grant_role(&sandbox, &confine(operator, &sandbox)).await;
        Trial::start(self.clone(), sandbox, site.has_controllers).await
    }

    pub(super) fn operator_for(&self, sandbox: &Sandbox) -> (Operator, Client) {
        (confine((self.build)(), sandbox), proxied(sandbox))
    }

    /// The first test's CRDs are there before the garbage collector starts, which looks for new kinds only rarely.
    async fn shared_site(&self) -> Site {
        let builder = self.crds.iter().cloned().fold(Cluster::builder().controllers(true), |b, crd| b.crd(crd));
        let start = || SHARED.get_or_init(|| builder.start().map_err(|error| Error::from(error).to_string()));
        match tokio::task::spawn_blocking(start).await.or_fail("cannot start a cluster") {
            Ok(cluster) => Site::of(cluster),
            Err(cause) => panic!("cannot start a cluster: {cause}"),
        }
    }
}

fn confine(mut operator: Operator, sandbox: &Sandbox) -> Operator {
    operator.settings.extent.send_replace(Extent::Named([sandbox.namespace.clone()].into()));
    // After a crash, its successor would sit out the Lease.
    operator.settings.election = None;
    // While it is down on purpose, they would refuse the test's own writes.
    #[cfg(feature = "webhooks")]
    operator.webhooks.serving.addresses.clear();
    operator
}

pub(super) fn proxied(sandbox: &Sandbox) -> Client {
    sandbox.proxy.client().or_fail("cannot set up a client")
}

/// The roles that `manifests` would print, under a name that no other trial has.
async fn grant_role(sandbox: &Sandbox, operator: &Operator) {
    let (namespace, permissions) = (&sandbox.namespace, operator.permissions());
    for place in permissions.0.keys() {
        if let Place::Namespace(name) = place {
            let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
            sandbox.apply(Namespace { metadata, ..Default::default() }).await;
        }
    }
    for role in (Account { name: &operator.name, namespace }).roles(namespace, &Extent::All, &permissions) {
        let role = Manifest::of("the role".as_ref(), &role).map_err(Error::terminal).or_fail("the role");
        role.apply(&sandbox.client, namespace).await.or_fail("cannot grant the role");
    }
    // The server's authorizer hears of them a moment later.
    eventually(async || {
        let missing = permissions.clone().missing(proxied(sandbox)).await.or_fail("cannot review the role");
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    })
    .await;
    sandbox.proxy.clear_log();
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").finish_non_exhaustive()
    }
}
