//! The flags of `run` that concern webhooks.

use std::path::PathBuf;

use clap::Args;

use super::serve::BindAddress;
use crate::webhook::Serving;

#[derive(Args)]
pub(super) struct WebhookArgs {
    /// Where to serve any webhooks, or 0 for nowhere [default: :9443]
    #[arg(long, env = "WEBHOOK_BIND_ADDRESS", value_name = "ADDRESS")]
    webhook_bind_address: Option<BindAddress>,

    /// Register the webhooks under this URL [default: a loopback bind address, or else the Services]
    #[arg(long, env = "WEBHOOK_URL", value_name = "URL")]
    webhook_url: Option<String>,

    /// A folder with the webhooks' tls.crt and tls.key [default: the operator issues its own]
    #[arg(long, env = "WEBHOOK_CERT_PATH", value_name = "FOLDER")]
    webhook_cert_path: Option<PathBuf>,

    /// The namespace of the webhooks' Services and Secret [default: the Pod's, or the kubeconfig's]
    #[arg(long, env = "WEBHOOK_NAMESPACE", value_name = "NAMESPACE")]
    webhook_namespace: Option<String>,
}

impl WebhookArgs {
    pub(super) fn override_in(&self, serving: &mut Serving) {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        self.webhook_bind_address.iter().for_each(|address| serving.addresses.clone_from(&address.candidates));
        serving.url = given(&self.webhook_url).or(serving.url.take());
        serving.namespace = given(&self.webhook_namespace).or(serving.namespace.take());
        serving.folder = self.webhook_cert_path.clone().or(serving.folder.take());
    }
}
