//! Connections, and the tasks that serve them.

use std::{future::pending, sync::Arc, time::Duration};

use http::Response;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::relay::{Body, Relay};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Server {
    pub(super) relay: Arc<Relay>,
    pub(super) stop: CancellationToken,
}

impl Server {
    pub(super) fn spawn(self, listener: TcpListener) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(self.accept(listener)));
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(self.stop.clone().run_until_cancelled_owned(self.clone().serve(stream)));
                }
                Err(error) => {
                    tracing::warn!(%error, "the proxy cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    async fn serve(self, stream: TcpStream) {
        // Nagle's algorithm would hold up an event that closely follows another by 40 ms.
        let _ = stream.set_nodelay(true);
        let service = service_fn(move |request| self.clone().answer(request));
        if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(?error, "the proxy closed a connection");
        }
    }

    async fn answer(self, request: http::Request<Incoming>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        // hyper drops this future when the client hangs up, but a request that was sent can still take effect.
        let outcome = tokio::spawn(self.stop.run_until_cancelled_owned(self.relay.handle(head, body))).await?;
        match outcome.ok_or("the proxy has stopped")?? {
            Some(response) => Ok(response),
            None => pending().await,
        }
    }
}
