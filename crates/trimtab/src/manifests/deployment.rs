//! The operator's Deployment, which meets the `restricted` Pod Security level.

use serde_json::{Value, json};

use super::{Install, labels, metadata};
use crate::Operator;

/// Distroless images' `nonroot`. The kubelet can only check a user that is given as a number.
const USER: u32 = 65532;
/// After the passes have drained, for the Events that are waiting and the release of the Lease.
const LAST_WORDS_SECONDS: u64 = 5;

impl Operator {
    /// Whether its replicas agree among themselves on who writes.
    pub(crate) fn can_be_replicated(&self) -> bool {
        self.settings.election.is_some()
    }

    pub(super) fn deployment(&self, install: &Install) -> Value {
        let name = &self.name;
        let strategy = if self.can_be_replicated() {
            // A new release that cannot see never becomes ready, and so never replaces one that can.
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
        } else {
            json!({"type": "Recreate"})
        };
        let grace = self.settings.shutdown_timeout.as_secs().saturating_add(LAST_WORDS_SECONDS);
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata(name, name, Some(&install.namespace)),
            "spec": {
                "replicas": install.replicas,
                "selector": {"matchLabels": labels(name)},
                "strategy": strategy,
                "template": {
                    "metadata": {"labels": labels(name)},
                    "spec": {
                        "serviceAccountName": name,
                        "terminationGracePeriodSeconds": grace,
                        "enableServiceLinks": false,
                        "securityContext": {
                            "runAsNonRoot": true,
                            "runAsUser": USER,
                            "runAsGroup": USER,
                            "seccompProfile": {"type": "RuntimeDefault"},
                        },
                        "topologySpreadConstraints": [{
                            "topologyKey": "kubernetes.io/hostname",
                            "maxSkew": 1,
                            "whenUnsatisfiable": "ScheduleAnyway",
                            "labelSelector": {"matchLabels": labels(name)},
                        }],
                        "containers": [container(install)],
                    },
                },
            },
        })
    }
}

fn container(install: &Install) -> Value {
    // The kubelet would expand `$(NAME)`.
    let args = install.args.iter().map(|arg| arg.replace('$', "$$"));
    let ports = [("probes", install.probe_port), ("metrics", install.metrics_port)];
    let ports = ports.into_iter().filter_map(|(name, port)| Some(json!({"name": name, "containerPort": port?})));
    let mut container = json!({
        "name": "operator",
        "image": install.image,
        "args": std::iter::once("run".into()).chain(args).collect::<Vec<_>>(),
        "ports": ports.collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    if install.probe_port.is_some() {
        let probe = |path, period| json!({"httpGet": {"path": path, "port": "probes"}, "periodSeconds": period});
        container["livenessProbe"] = probe("/healthz", 20);
        container["readinessProbe"] = probe("/readyz", 5);
    }
    container
}
