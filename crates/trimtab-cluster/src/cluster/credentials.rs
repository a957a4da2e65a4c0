use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use rcgen::{CertifiedKey, KeyPair};
use ureq::tls::{Certificate, RootCerts};

use super::https;
use crate::{
    Error, Result,
    error::During,
    kubeconfig::{self, Access},
};

/// One cluster's keys and its administrator's token. Nothing is shared, so no client can mistake one cluster for
/// another that has taken over its port.
pub(super) struct Credentials {
    pub(super) serving_certificate: PathBuf,
    pub(super) serving_key: PathBuf,
    pub(super) service_account_key: PathBuf,
    pub(super) service_account_public_key: PathBuf,
    pub(super) token_file: PathBuf,
    certificate_der: Vec<u8>,
    token: String,
}

impl Credentials {
    pub(super) fn generate(dir: &Path) -> Result<Self> {
        let CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()]).map_err(failed)?;
        let service_accounts = KeyPair::generate().map_err(failed)?;
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(failed)?;
        let token = hex::encode(token);

        let write = |name: &str, contents: String| {
            let path = dir.join(name);
            fs::write(&path, contents).during(format!("write {}", path.display())).map(|()| path)
        };
        Ok(Self {
            serving_certificate: write("serving.crt", cert.pem())?,
            serving_key: write("serving.key", signing_key.serialize_pem())?,
            service_account_key: write("service-accounts.key", service_accounts.serialize_pem())?,
            service_account_public_key: write("service-accounts.pub", service_accounts.public_key_pem())?,
            token_file: write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?,
            certificate_der: cert.der().to_vec(),
            token,
        })
    }

    pub(super) fn admin_config(&self, server: SocketAddr) -> Result<kube::Config> {
        let mut config = kubeconfig::bare_config("https", server)?;
        config.root_cert = Some(vec![self.certificate_der.clone()]);
        config.auth_info.token = Some(self.token.clone().into());
        Ok(config)
    }

    pub(super) fn admin_access(&self) -> Access<'_> {
        Access { certificate: &self.serving_certificate, token: &self.token }
    }

    /// Returns a blocking check, which needs no runtime, of whether a GET of a path succeeds.
    pub(super) fn probe(&self, server: SocketAddr) -> impl Fn(&str) -> bool {
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(&self.certificate_der).to_owned()]);
        let agent = https::trusting(roots).proxy(None).timeout_global(Some(Duration::from_secs(5))).build().new_agent();
        let authorization = format!("Bearer {}", self.token);
        move |path| agent.get(format!("https://{server}{path}")).header("authorization", &authorization).call().is_ok()
    }
}

fn failed(error: impl ToString) -> Error {
    Error::Credentials(error.to_string())
}
