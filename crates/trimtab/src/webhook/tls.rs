//! The certificate that the server presents, which can be replaced between two handshakes.

use std::{fs, path::Path, sync::Arc};

use parking_lot::Mutex;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, CertificateError, RootCertStore, ServerConfig,
        client::verify_server_cert_signed_by_trust_anchor,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
        server::ParsedCertificate,
    },
};

use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Identity(Mutex<Option<Presented>>);

struct Presented {
    chain: Vec<CertificateDer<'static>>,
    acceptor: TlsAcceptor,
}

impl Identity {
    /// Takes a chain and its key as PEM. If they do not belong together, the earlier pair stays.
    pub(super) fn present(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(Error::retry("the certificate is not PEM"))?;
        if self.0.lock().as_ref().is_some_and(|presented| presented.chain == chain) {
            return Ok(());
        }
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::retry("the key is not PEM"))?;
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_no_client_auth().with_single_cert(chain.clone(), key)?;
        *self.0.lock() = Some(Presented { chain, acceptor: Arc::new(config).into() });
        tracing::info!("the webhooks have a new certificate");
        Ok(())
    }

    pub(super) fn load(&self, folder: &Path) -> Result<()> {
        let failed = |error: Error| Error::retry(format_args!("cannot use {}: {error}", folder.display()));
        let read = |name| fs::read(folder.join(name)).map_err(|error| Error::retry(format_args!("{name}: {error}")));
        read("tls.crt").and_then(|chain| self.present(&chain, &read("tls.key")?)).map_err(failed)
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.lock().as_ref().map(|presented| presented.acceptor.clone())
    }

    /// Dates are checked before signatures, so this needs no knowledge of the issuer.
    pub(super) fn has_expired(&self) -> bool {
        let Some(leaf) = self.0.lock().as_ref().map(|presented| presented.chain[0].clone()) else { return false };
        let verdict = ParsedCertificate::try_from(&leaf).and_then(|leaf| {
            verify_server_cert_signed_by_trust_anchor(&leaf, &RootCertStore::empty(), &[], UnixTime::now(), &[])
        });
        matches!(
            verdict,
            Err(rustls::Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }))
        )
    }
}

/// The one that the program has chosen, as for kube's client.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it is kube's default provider")]
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}
