//! Client settings for a server on a loopback port, in memory and as a file.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{Result, error::During};

/// What a client needs to trust a server and to be trusted by it.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) certificate: &'a Path,
    pub(crate) token: &'a str,
}

/// A configuration that owes nothing to the environment, so no `KUBECONFIG` or `HTTPS_PROXY` can redirect it.
pub(crate) fn bare_config(scheme: &str, address: SocketAddr) -> Result<kube::Config> {
    let url = http::Uri::builder().scheme(scheme).authority(address.to_string()).path_and_query("/").build();
    Ok(kube::Config::new(url.map_err(kube::Error::HttpError)?))
}

/// Writes a kubeconfig for `config`'s server into `dir`. It is JSON, which every YAML reader accepts.
pub(crate) fn write(dir: &Path, config: &kube::Config, access: Option<Access<'_>>) -> Result<PathBuf> {
    const NAME: &str = "trimtab";

    let mut cluster = json!({ "server": config.cluster_url.to_string().trim_end_matches('/') });
    let mut user = json!({});
    if let Some(Access { certificate, token }) = access {
        cluster["certificate-authority"] = certificate.to_string_lossy().into();
        user["token"] = token.into();
    }
    let context = json!({ "cluster": NAME, "user": NAME, "namespace": config.default_namespace });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": NAME, "cluster": cluster }],
        "users": [{ "name": NAME, "user": user }],
        "contexts": [{ "name": NAME, "context": context }],
        "current-context": NAME,
    });

    let path = dir.join("kubeconfig");
    fs::write(&path, format!("{kubeconfig:#}\n")).during(format!("write {}", path.display()))?;
    Ok(path)
}
