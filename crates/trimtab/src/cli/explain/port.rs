//! The port on which a running operator explains itself. It asks for no credentials, so it is only ever on loopback.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use http::{
    Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS},
    request::Parts,
    uri::Authority,
};
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use super::directory::Entry;
use crate::{
    Operator, Result,
    cli::{failed, is_in_cluster, serve},
    explain::{Document, Finding},
    operator::Monitor,
};

pub(super) const AS_TEXT: &str = "/text";
/// The status of an answer about a primary that another replica runs.
pub(super) const ELSEWHERE: u16 = 421;
/// A Pod has its ports to itself, and nowhere to leave a file.
const IN_A_POD: u16 = 8082;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

/// A loopback address, or none.
#[derive(Clone, Copy, Debug)]
pub(in crate::cli) struct ExplainAddress(Option<SocketAddr>);

impl FromStr for ExplainAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.trim_start_matches("localhost").strip_prefix(':').map(str::parse::<u16>) {
            _ if text == "0" => return Ok(Self(None)),
            Some(Ok(port)) => Some((Ipv4Addr::LOCALHOST, port).into()),
            _ => text.parse::<SocketAddr>().ok().filter(|address| address.ip().is_loopback()),
        };
        address.map(|address| Self(Some(address))).ok_or("use a loopback address such as 127.0.0.1:8082, or 0")
    }
}

impl ExplainAddress {
    pub(super) fn by_default() -> Self {
        Self(Some((Ipv4Addr::LOCALHOST, if is_in_cluster() { IN_A_POD } else { 0 }).into()))
    }

    pub(super) fn fixed(self) -> Option<SocketAddr> {
        self.0.filter(|address| address.port() != 0)
    }
}

/// Serves until it is dropped.
pub(in crate::cli) struct Port {
    pub(in crate::cli) address: SocketAddr,
    _entry: Option<Entry>,
    _serving: DropGuard,
}

impl Port {
    /// Only an address that was asked for is worth failing over.
    pub(in crate::cli) async fn open(given: Option<ExplainAddress>, operator: &Operator) -> Result<Option<Self>> {
        let Some(wanted) = given.unwrap_or_else(ExplainAddress::by_default).0 else { return Ok(None) };
        let listener = match TcpListener::bind(wanted).await.map_err(failed(format!("cannot explain on {wanted}"))) {
            Err(error) if given.is_none() => {
                tracing::warn!("{error}");
                return Ok(None);
            }
            bound => bound?,
        };
        let address = listener.local_addr()?;
        let entry = Entry::new(&operator.name, address);
        if let Some(error) = entry.as_ref().err().filter(|_| wanted.port() == 0) {
            tracing::warn!("`explain` will need --address {address}, since no temporary file can be written: {error}");
        }
        let monitor = operator.monitor();
        let serving = serve::on_a_thread("explain", listener, move |request| answer(request, &monitor))?;
        Ok(Some(Self { address, _entry: entry.ok(), _serving: serving }))
    }
}

fn answer(request: &Parts, monitor: &Monitor) -> http::Result<Response<String>> {
    let (status, content_type, body) = match document(request, monitor) {
        Ok((status, document)) if request.uri.path() == AS_TEXT => (status, serve::TEXT, document.to_string()),
        Ok((404, document)) => (404, "text/html; charset=utf-8", document.to_html()),
        Ok((_, document)) => (200, "text/html; charset=utf-8", document.to_html()),
        Err((status, why)) => (status.as_u16(), serve::TEXT, format!("{why}\n")),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    let response = response.header(CONTENT_SECURITY_POLICY, POLICY).header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    response.header(CACHE_CONTROL, "no-store").body(body)
}

fn document(request: &Parts, monitor: &Monitor) -> Result<(u16, Document), (StatusCode, &'static str)> {
    if !is_addressed_to_loopback(request) {
        return Err((StatusCode::FORBIDDEN, "ask for this page at localhost or 127.0.0.1"));
    }
    if !["/", AS_TEXT].contains(&request.uri.path()) {
        return Err((StatusCode::NOT_FOUND, "not found"));
    }
    let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let param = |wanted| query.into_iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let found = monitor.with_subject(|subject| match param("name") {
        Some(name) => subject.explain(&name),
        None => Ok((Finding::Served, subject.overview(param("search").unwrap_or_default().trim())?)),
    });
    match found.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))? {
        (Finding::Served, document) => Ok((200, document)),
        (Finding::Elsewhere, document) => Ok((ELSEWHERE, document)),
        (Finding::Unknown, document) => Ok((404, document)),
    }
}

/// Otherwise a web site could point its own name at 127.0.0.1, and read the page through its visitor's browser.
fn is_addressed_to_loopback(request: &Parts) -> bool {
    request.headers.get(HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        })
    })
}
