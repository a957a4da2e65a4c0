use std::sync::Arc;

use ureq::{
    Agent,
    config::ConfigBuilder,
    tls::{RootCerts, TlsConfig},
    typestate::AgentScope,
};

/// The start of a blocking HTTPS client that trusts `roots`.
pub(super) fn trusting(roots: RootCerts) -> ConfigBuilder<AgentScope> {
    #[allow(deprecated, reason = "kube's default provider; with a second one compiled in, rustls would pick neither")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build();
    Agent::config_builder().tls_config(tls)
}
