//! What a user can say about how webhooks are served.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use http::Uri;

use crate::names::check_namespace;

pub(super) const PORT: u16 = 9443;
const DAY: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
const LONGEST_LIFE: Duration = DAY.saturating_mul(3650);

/// How webhooks are served, for [`Operator::webhook_serving`](crate::Operator::webhook_serving).
///
/// ```
/// let with_cert_manager = trimtab::webhook::Serving::new().certificate_folder("/certificates");
/// let in_a_test = trimtab::webhook::Serving::new().address(([127, 0, 0, 1], 0));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Serving {
    /// The first that can be bound is used. With none, nothing is served.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) url: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) folder: Option<PathBuf>,
    pub(super) lifetime: Duration,
}

impl Serving {
    /// On port 9443 behind a Service, with a certificate that the operator issues and rotates itself.
    pub fn new() -> Self {
        let addresses = vec![([0; 16], PORT).into(), ([0; 4], PORT).into()];
        Self { addresses, url: None, namespace: None, folder: None, lifetime: DAY * 365 }
    }

    /// Listens here instead. No Service can reach a loopback address, so one of those is also the [`url`](Self::url).
    pub fn address(mut self, address: impl Into<SocketAddr>) -> Self {
        self.addresses = vec![address.into()];
        self
    }

    /// Has the API server call this URL, such as `https://operator.example.com:9443`, and not a Service. The operator
    /// then registers its webhooks itself, unless its certificate comes from files.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// The namespace of the Service and of the certificates' Secret. The default is the client's, which in a Pod is
    /// its own.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Serves `tls.crt` and `tls.key` from `folder`, and follows their changes. The operator then issues nothing, and
    /// leaves the `caBundle` to whoever does.
    pub fn certificate_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// How long a certificate that the operator issues is valid. The default is a year.
    pub fn certificate_lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.addresses.first().is_some_and(|address| address.ip().is_loopback())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if !(SHORTEST_LIFE..=LONGEST_LIFE).contains(&self.lifetime) {
            return Err("a webhook certificate must live for between 10 seconds and 10 years".into());
        }
        self.namespace.as_deref().map_or(Ok(()), check_namespace)?;
        self.url.as_deref().map_or(Ok(()), |url| host_of(url).map(drop))
    }
}

impl Default for Serving {
    fn default() -> Self {
        Self::new()
    }
}

pub(super) fn host_of(url: &str) -> Result<String, String> {
    let is_bare = |uri: &Uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none();
    let uri = url.parse().ok().filter(is_bare);
    let host = uri.as_ref().and_then(Uri::host).map(|host| host.trim_matches(['[', ']']).to_owned());
    host.ok_or_else(|| format!("{url:?} is not a valid webhook URL: it looks like https://host:9443"))
}
