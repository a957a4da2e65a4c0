//! The webhooks' port, and the task that keeps their certificate current.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Registration, Webhooks, keeper::Keeper, routes::Routes, tls::Identity};
use crate::{Result, api::Api};

const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Above the 90 s after which the API server closes an idle connection, so that it never sends on one as we close it.
const IDLE: Duration = Duration::from_secs(100);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_secs(10);
/// For files, which are cheap to read, and until the first success.
const QUICK_RECHECK: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    listener: TcpListener,
    routes: Routes,
    identity: Identity,
    supply: tokio::sync::Mutex<Supply>,
    recheck: Duration,
    /// Why there has been no success yet. Later failures do not count: what was served still serves, and an unready
    /// replica would serve nobody.
    pending: Mutex<Option<String>>,
}

enum Supply {
    Files(PathBuf),
    Issued(Box<Keeper>),
}

impl Server {
    /// `None` if there is nothing to serve, or nowhere.
    pub(crate) async fn open(
        webhooks: Webhooks,
        mut registration: Registration,
        client: kube::Client,
        registry: &mut Registry,
    ) -> Result<Option<Arc<Self>>, String> {
        let Some(first) = webhooks.serving.addresses.first().filter(|_| !webhooks.is_empty()) else { return Ok(None) };
        let failed = |error| format!("cannot serve webhooks on {first}: {error}");
        let listener = TcpListener::bind(&webhooks.serving.addresses[..]).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        tracing::debug!("serving webhooks on {address}");
        if address.ip().is_loopback() {
            registration.url.get_or_insert_with(|| format!("https://{address}"));
        }
        let (supply, recheck) = match webhooks.serving.folder.clone() {
            Some(folder) => (Supply::Files(folder), QUICK_RECHECK),
            None => (
                Supply::Issued(Box::new(Keeper::new(registration, &webhooks))),
                RECHECK.min(webhooks.serving.lifetime / 40),
            ),
        };
        Ok(Some(Arc::new(Self {
            listener,
            routes: Routes::new(webhooks, client, registry),
            identity: Identity::default(),
            supply: supply.into(),
            recheck,
            pending: Mutex::new(Some("no certificate yet".into())),
        })))
    }

    /// Why the webhooks make the operator unready, if they do.
    pub(crate) fn problem(&self) -> Option<String> {
        let expired = || self.identity.has_expired().then(|| "the certificate has expired".to_owned());
        self.pending.lock().clone().or_else(expired).map(|problem| format!("webhooks: {problem}"))
    }

    pub(crate) async fn run(self: &Arc<Self>, api: &Api) -> Infallible {
        tokio::select! {
            never = self.keep_certified(api) => never,
            never = self.accept() => never,
        }
    }

    /// Gives the requests in progress a moment to end.
    pub(crate) async fn drain(&self) {
        _ = timeout(DRAIN, self.routes.idle()).await;
    }

    async fn keep_certified(&self, api: &Api) -> Infallible {
        let (mut supply, mut reported) = (self.supply.lock().await, None);
        loop {
            let result = match &mut *supply {
                Supply::Files(folder) => self.identity.load(folder),
                Supply::Issued(keeper) => keeper.round(api, &self.identity).await,
            };
            let problem = result.err().map(|error| error.message);
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!("webhooks: {problem}");
            }
            let pending = self.pending.lock().as_ref().and(problem.clone());
            let pause = if pending.is_some() { QUICK_RECHECK } else { self.recheck };
            (*self.pending.lock(), reported) = (pending, problem);
            sleep(pause).await;
        }
    }

    async fn accept(self: &Arc<Self>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    while connections.try_join_next().is_some() {}
                    if connections.len() < MAX_CONNECTIONS {
                        connections.spawn(self.clone().serve(stream));
                    }
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<()> {
        let Some(acceptor) = self.identity.acceptor() else { return Ok(()) };
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(timeout(HANDSHAKE, acceptor.accept(stream)).await??);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE);
        Ok(http.serve_connection(stream, service_fn(|request| self.routes.answer(request))).await?)
    }
}
