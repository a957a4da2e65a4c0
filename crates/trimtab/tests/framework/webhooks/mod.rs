//! Webhooks, called by the real API server on 127.0.0.1.

mod admission;
mod certificates;
mod conversion;
mod requests;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhookConfiguration, WebhookClientConfig};
use kube::{Api, api::PostParams};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, pem::PemObject},
    },
};
use trimtab::{
    Error, Operator, Result,
    webhook::{Review, Serving, Webhook},
};

use crate::support::{Rig, Widget, eventually};

async fn check(widget: Widget, _: Review<Widget>) -> Result<()> {
    if widget.spec.value == "bad" { Err(Error::terminal("the value is bad")) } else { Ok(()) }
}

/// An operator with no controller, which denies a Widget whose value is `bad`.
fn guard(serving: Serving) -> Operator {
    Operator::new("test").webhook(Webhook::validating(check)).webhook_serving(serving)
}

/// All of 127/8 is loopback on Linux, and no other test will be given this address.
fn free_address() -> SocketAddr {
    let host = if cfg!(target_os = "linux") { [127, fastrand::u8(1..), fastrand::u8(..), 1] } else { [127, 0, 0, 1] };
    TcpListener::bind(SocketAddr::from((host, 0))).unwrap().local_addr().unwrap()
}

/// Fails unless the certificate is for this address and `bundle` vouches for it.
async fn connect(address: SocketAddr, bundle: &[u8]) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).map(Result::unwrap));
    #[allow(deprecated, reason = "it is kube's default provider")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    connector.connect(address.ip().into(), TcpStream::connect(address).await?).await
}

/// The server's words.
fn message(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => panic!("{other}"),
    }
}

impl Rig {
    fn serving(&self) -> Serving {
        Serving::new().address(([127, 0, 0, 1], 0)).namespace(&self.namespace)
    }

    async fn try_widget(&self, value: &str) -> Result<Widget, String> {
        let dry_run = PostParams { dry_run: true, ..Default::default() };
        self.api().create(&dry_run, &Widget::with("trial", value)).await.map_err(message)
    }

    /// The API server takes up a configuration a moment after storing it.
    async fn until_guarded(&self) {
        eventually(async || match self.try_widget("bad").await {
            Err(message) if message.contains("the value is bad") => Ok(()),
            other => Err(other),
        })
        .await;
    }

    fn configurations(&self) -> (Api<ValidatingWebhookConfiguration>, String) {
        (Api::all(self.client.clone()), format!("test.{}", self.namespace))
    }

    async fn client_config(&self) -> WebhookClientConfig {
        let (api, name) = self.configurations();
        api.get(&name).await.unwrap().webhooks.unwrap().remove(0).client_config
    }

    async fn bundle(&self) -> Vec<u8> {
        self.client_config().await.ca_bundle.unwrap_or_default().0
    }
}
