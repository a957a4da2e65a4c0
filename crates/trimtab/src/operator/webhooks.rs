//! The webhooks' place in an operator.

use std::sync::Arc;

use super::{Operator, OperatorError};
use crate::{metrics::Metrics, webhook::Server};

impl Operator {
    pub(super) async fn open_webhooks(
        &mut self,
        client: &kube::Client,
        mut metrics: Metrics,
    ) -> Result<(Option<Arc<Server>>, Metrics), OperatorError> {
        // Nobody needs the right to write where there is no controller.
        self.settings.election.take_if(|_| self.controllers.is_empty());
        let registration = self.registration(client.default_namespace());
        let server = Server::open(std::mem::take(&mut self.webhooks), registration, client.clone(), metrics.registry());
        Ok((server.await.map_err(OperatorError::Invalid)?, metrics))
    }

    /// For an API server on this machine, whatever the program has said about serving.
    #[cfg(feature = "dev")]
    pub(crate) fn with_local_webhooks(self) -> Self {
        self.webhook_serving(crate::webhook::Serving::new().address(([127, 0, 0, 1], 0)))
    }
}

#[cfg(feature = "dev")]
impl super::Monitor {
    pub(crate) async fn until_webhooks_serve(&self) {
        let assembly = self.started().await;
        while assembly.webhooks.as_ref().is_some_and(|server| server.problem().is_some()) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::webhook::Webhook;

    #[test]
    fn the_runtime_of_an_operator_with_a_webhook_never_sleeps() {
        let sleeps = |operator: Operator| {
            let now = Instant::now();
            operator.settings.slack.allow(Duration::from_secs(1), now);
            !operator.slack().left(now).is_zero()
        };
        assert!(sleeps(Operator::new("plain")));
        assert!(!sleeps(Operator::new("guarded").webhook(Webhook::validating(async |_: ConfigMap, _| Ok(())))));
    }
}
