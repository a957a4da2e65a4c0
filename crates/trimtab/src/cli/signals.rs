//! SIGTERM and Ctrl-C.

use futures::future::BoxFuture;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Signals count from the moment this exists, so one that comes during start-up is not lost.
#[cfg(unix)]
pub(super) struct Signals([Signal; 2]);
#[cfg(windows)]
pub(super) struct Signals([tokio::signal::windows::CtrlC; 1]);

impl Signals {
    pub(super) fn listen() -> Result<Self> {
        #[cfg(unix)]
        return Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]));
        #[cfg(windows)]
        return Ok(Self([tokio::signal::windows::ctrl_c()?]));
    }

    /// Runs `work`. The first signal resolves the future that it is given, and the second drops it.
    pub(super) async fn govern<F: Future<Output = Result<()>>>(
        mut self,
        work: impl FnOnce(BoxFuture<'static, ()>) -> F,
    ) -> Result<()> {
        let stop = CancellationToken::new();
        let signalled = async {
            self.next().await;
            tracing::info!("stopping");
            stop.cancel();
            self.next().await;
            Err(Error::terminal("stopped by a second signal"))
        };
        tokio::select! {
            result = work(Box::pin(stop.clone().cancelled_owned())) => result,
            result = signalled => result,
        }
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
