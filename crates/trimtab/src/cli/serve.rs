//! The probe and metrics ports.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinSet};

use crate::{Monitor, Result};

/// A failure to accept, such as having no file descriptor left, would otherwise repeat without a break.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// An address as Kubernetes' flags spell it: `host:port`, `:port` for every interface, or `0` for none.
#[derive(Clone, Debug)]
pub(super) struct BindAddress {
    text: String,
    /// The first that can be bound is used.
    candidates: Vec<SocketAddr>,
}

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let candidates = match text.strip_prefix(':').map(str::parse::<u16>) {
            _ if text == "0" => Vec::new(),
            Some(Ok(port)) => vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
            _ => text.to_socket_addrs().map_err(|error| format!("{error}: use host:port, :port or 0"))?.collect(),
        };
        Ok(Self { text: text.to_owned(), candidates })
    }
}

type Route = fn(&str, &Monitor) -> Option<(StatusCode, &'static str, String)>;

/// Serves both ports until the result is dropped.
pub(super) async fn open(
    probes: &BindAddress,
    metrics: &BindAddress,
    monitor: &Monitor,
) -> Result<JoinSet<Infallible>> {
    let mut servers = JoinSet::new();
    let mut addresses = Vec::new();
    for (name, address, route) in [("probes", probes, probe as Route), ("metrics", metrics, scrape)] {
        if !address.candidates.is_empty() {
            let listener = TcpListener::bind(&address.candidates[..]).await;
            let listener = listener.map_err(super::failed(format!("cannot serve {name} on {}", address.text)))?;
            addresses.push((name, listener.local_addr()?));
            servers.spawn(serve(listener, route, monitor.clone()));
        }
    }
    for (name, address) in addresses {
        tracing::debug!("serving {name} on {address}");
    }
    Ok(servers)
}

fn probe(path: &str, monitor: &Monitor) -> Option<(StatusCode, &'static str, String)> {
    let verdict = match path {
        "/healthz" => Ok(()),
        "/readyz" => monitor.readiness(),
        _ => return None,
    };
    Some(match verdict {
        Ok(()) => (StatusCode::OK, TEXT, "ok\n".into()),
        Err(problems) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, problems + "\n"),
    })
}

fn scrape(path: &str, monitor: &Monitor) -> Option<(StatusCode, &'static str, String)> {
    (path == "/metrics").then(|| (StatusCode::OK, OPEN_METRICS, monitor.metrics()))
}

async fn serve(listener: TcpListener, route: Route, monitor: Monitor) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let monitor = monitor.clone();
        let answer = service_fn(move |request| {
            let not_found = || (StatusCode::NOT_FOUND, TEXT, "not found\n".into());
            let (status, content_type, body) = route(request.uri().path(), &monitor).unwrap_or_else(not_found);
            std::future::ready(Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body))
        });
        // The timer is what lets hyper close a connection that sends no request.
        connections
            .spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), answer));
    }
}
