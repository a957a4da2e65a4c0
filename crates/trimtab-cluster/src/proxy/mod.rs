//! A proxy in front of the API server, with which tests inject faults and put events in order.

mod expiry;
mod fault;
mod hold;
mod log;
mod matcher;
mod observed;
mod relay;
mod request;
mod rewrite;
mod rules;
mod server;
mod upstream;
mod watches;

use std::{
    fmt,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::{
    fault::{Fault, Injected},
    hold::Held,
    matcher::Match,
    request::{Request, Verb},
    rewrite::Rewriting,
    watches::Paused,
};
use self::{relay::Relay, server::Server, upstream::Upstream};
use crate::{Result, error::During, kubeconfig, os::ScratchDir};

/// A plain HTTP server on a loopback port that forwards to an API server, and misbehaves when told to.
///
/// A request is logged, then meets request holds, faults and request rewrites, in that order. Its response meets
/// response rewrites, then response holds. Among holds or faults that match the same request, the oldest applies.
///
/// No wait has a time limit of its own, so give the test one. The proxy stops when it is dropped.
pub struct Proxy {
    _stop: DropGuard,
    relay: Arc<Relay>,
    config: kube::Config,
    kubeconfig: PathBuf,
    _dir: ScratchDir,
}

impl Proxy {
    /// Starts a proxy on the current runtime that forwards to `upstream`'s server with `upstream`'s credentials.
    ///
    /// It asks its own clients for none, so any process on this machine can use them while it runs.
    pub async fn start(upstream: kube::Config) -> Result<Self> {
        let relay = Arc::new(Relay::new(Upstream::new(&upstream)?));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.during("open a port for the proxy")?;

        let mut config = kubeconfig::bare_config("http", listener.local_addr().during("open a port for the proxy")?)?;
        config.default_namespace = upstream.default_namespace;
        config.default_retry = false;
        // Or else every client would load the system's certificates, for a connection that has no TLS.
        config.root_cert = Some(Vec::new());
        let dir = ScratchDir::new()?;
        let kubeconfig = kubeconfig::write(dir.path(), &config, None)?;

        let stop = CancellationToken::new();
        Server { relay: relay.clone(), stop: stop.clone() }.spawn(listener);
        Ok(Self { _stop: stop.drop_guard(), relay, config, kubeconfig, _dir: dir })
    }

    /// A configuration that leads through the proxy. kube's own retries are off, so that a fault reaches the caller.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// A client made from [`config`](Self::config).
    pub fn client(&self) -> Result<kube::Client> {
        Ok(self.config().try_into()?)
    }

    /// A kubeconfig file that leads through the proxy, for child processes.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Holds the next matching request before it is forwarded.
    pub fn hold_request(&self, requests: impl Into<Match>) -> Held {
        self.relay.request_holds.arm(requests.into())
    }

    /// Lets the server execute the next matching request that is forwarded, and holds its response.
    pub fn hold_response(&self, requests: impl Into<Match>) -> Held {
        self.relay.response_holds.arm(requests.into())
    }

    /// Applies `fault` to matching requests until the guard is dropped.
    pub fn inject(&self, requests: impl Into<Match>, fault: Fault) -> Injected {
        let injected = self.relay.faults.add(requests.into(), fault);
        self.relay.swallow_open_watches();
        injected
    }

    /// Keeps back the events of matching watches, open now or later, and delivers them in order when the guard is
    /// dropped. If the server ends such a watch, that is kept back too.
    pub fn pause_watches(&self, watches: impl Into<Match>) -> Paused {
        self.relay.watches.pause(watches.into())
    }

    /// Ends the matching open watches cleanly and at once, paused or not, and discards their undelivered events.
    pub fn cut_watches(&self, watches: impl Into<Match>) {
        self.relay.watches.cut(&watches.into());
    }

    /// Like [`cut_watches`](Self::cut_watches), but the last event is an `ERROR` with the code 410.
    ///
    /// A matching watch that resumes later gets the same, until the server has answered a list with its path and
    /// selectors. So a client that is between two connections does not escape.
    pub fn force_relist(&self, watches: impl Into<Match>) {
        self.relay.watches.expire(watches.into());
    }

    /// Waits until a matching watch has handed its client an event for which `is_wanted` holds, and returns it.
    ///
    /// The last 10,000 events count too. The client may not have read the event yet.
    pub async fn delivered(&self, watches: impl Into<Match>, is_wanted: impl FnMut(&Value) -> bool) -> Value {
        self.relay.log.until_delivered(&watches.into(), is_wanted).await
    }

    /// Edits the server's JSON responses to matching requests, and each event of matching watches as it comes from
    /// the server, until the guard is dropped. All rewrites that match apply, oldest first.
    pub fn rewrite(&self, requests: impl Into<Match>, edit: impl FnMut(&mut Value) + Send + 'static) -> Rewriting {
        self.relay.rewrites.on_responses(requests.into(), edit)
    }

    /// Edits the query string and the JSON body of matching requests, until the guard is dropped.
    ///
    /// The query is percent-encoded. The log, and every [`Match`], see the request as its client sent it.
    pub fn rewrite_requests(
        &self,
        requests: impl Into<Match>,
        edit: impl FnMut(&mut String, &mut Option<Value>) + Send + 'static,
    ) -> Rewriting {
        self.relay.rewrites.on_requests(requests.into(), edit)
    }

    /// The matching requests among the last 50,000, answered or not, in the order in which they came.
    pub fn requests(&self, requests: impl Into<Match>) -> Vec<Request> {
        self.relay.log.requests(&requests.into())
    }

    /// How many [`requests`](Self::requests) match.
    pub fn count(&self, requests: impl Into<Match>) -> usize {
        self.relay.log.count(&requests.into())
    }

    /// Waits until `n` matching requests in the log have been answered, by the server or by a fault.
    ///
    /// A watch is answered by its headers. A request that was reset or swallowed is never answered.
    pub async fn wait_for(&self, requests: impl Into<Match>, n: usize) {
        self.relay.log.until_answered(&requests.into(), n).await;
    }

    /// Forgets all requests so far, those in flight included, and all delivered events.
    pub fn clear_log(&self) {
        self.relay.log.clear();
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("url", &self.config.cluster_url).finish_non_exhaustive()
    }
}
