//! The probe and metrics ports.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use http::{Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Monitor, Result};

/// A failure to accept, such as having no file descriptor left, would otherwise repeat without a break.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
pub(super) const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// An address as Kubernetes' flags spell it: `host:port`, `:port` for every interface, or `0` for none.
#[derive(Clone, Debug)]
pub(super) struct BindAddress {
    text: String,
    /// The first that can be bound is used.
    pub(super) candidates: Vec<SocketAddr>,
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

impl BindAddress {
    pub(super) fn port(&self) -> Option<u16> {
        self.candidates.first().map(SocketAddr::port)
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.candidates.first().is_some_and(|address| address.ip().is_loopback())
    }
}

type Route = fn(&str, &Monitor) -> Option<(StatusCode, &'static str, String)>;

/// Serves both ports until the result is dropped.
pub(super) async fn open(probes: &BindAddress, metrics: &BindAddress, monitor: &Monitor) -> Result<Vec<DropGuard>> {
    let mut guards = Vec::new();
    for (name, address, route) in [("probes", probes, probe as Route), ("metrics", metrics, scrape)] {
        if address.candidates.is_empty() {
            continue;
        }
        let listener = TcpListener::bind(&address.candidates[..]).await;
        let listener = listener.map_err(super::failed(format!("cannot serve {name} on {}", address.text)))?;
        tracing::debug!("serving {name} on {}", listener.local_addr()?);
        let monitor = monitor.clone();
        guards.push(on_a_thread(name, listener, move |request| {
            let not_found = || (StatusCode::NOT_FOUND, TEXT, "not found\n".into());
            let (status, content_type, body) = route(request.uri.path(), &monitor).unwrap_or_else(not_found);
            Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body)
        })?);
    }
    Ok(guards)
}

/// Serves until the result is dropped. With a thread of its own a port answers at once however busy the operator is,
/// and can say if it is wedged.
pub(super) fn on_a_thread(
    name: &'static str,
    listener: TcpListener,
    answer: impl Fn(&Parts) -> http::Result<Response<String>> + Clone + Send + 'static,
) -> Result<DropGuard> {
    let (listener, close) = (listener.into_std()?, CancellationToken::new());
    let guard = close.clone().drop_guard();
    let server = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            close.run_until_cancelled(serve(TcpListener::from_std(listener)?, answer)).await;
            std::io::Result::Ok(())
        })
    };
    let report = move |error| tracing::error!("cannot serve {name}: {error}");
    std::thread::Builder::new().name(name.into()).spawn(move || server().unwrap_or_else(report))?;
    Ok(guard)
}

fn probe(path: &str, monitor: &Monitor) -> Option<(StatusCode, &'static str, String)> {
    let verdict = match path {
        "/healthz" => monitor.liveness(),
        "/readyz" => monitor.readiness(),
        _ => return None,
    };
    Some(match verdict {
        Ok(()) => (StatusCode::OK, TEXT, "ok\n".into()),
        Err(problems) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, problems + "\n"),
    })
}

fn scrape(path: &str, monitor: &Monitor) -> Option<(StatusCode, &'static str, String)> {
    (path == "/metrics").then(|| (StatusCode::OK, METRICS, monitor.metrics()))
}

async fn serve(
    listener: TcpListener,
    answer: impl Fn(&Parts) -> http::Result<Response<String>> + Clone + Send + 'static,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let answer = answer.clone();
        let answer = service_fn(move |request| std::future::ready(answer(&request.into_parts().0)));
        // The timer is what lets hyper close a connection that sends no request.
        connections
            .spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), answer));
    }
}
