//! Whether an object has become what its spec asks for, by the rules of kstatus.

use serde_json::Value;

use crate::{json, object::View};

/// A verdict without figures: a pass is woken when it changes, and not by each step of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Ready,
    Progressing,
    Failed,
}

pub(crate) fn of(object: &View<'_>) -> Health {
    if object.is_deleting() {
        return Health::Progressing;
    }
    if !object.has_status() {
        return ready_if(!object.kind.reports_ready);
    }
    let status = Status(object.status());
    let observed = status.0["observedGeneration"].as_i64();
    if observed.zip(object.generation).is_some_and(|(observed, generation)| observed != generation) {
        return Health::Progressing;
    }
    let spec = || &object.json()["spec"];
    match object.kind.name() {
        // Until its controller has looked, a workload's counts are all zero and would pass for done.
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") if observed.is_none() => {
            Health::Progressing
        }
        ("apps", "Deployment") => status.of_deployment(spec()),
        ("apps", "ReplicaSet") => {
            ready_if(status.all(&["replicas", "readyReplicas", "availableReplicas"], replicas(spec())))
        }
        ("apps", "StatefulSet") => status.of_stateful_set(spec()),
        ("apps", "DaemonSet") => {
            let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
            ready_if(status.all(&counts, status.count("desiredNumberScheduled")))
        }
        ("batch", "Job") if status.is("Failed") => Health::Failed,
        ("batch", "Job") => ready_if(status.is("Complete")),
        ("", "Pod") if status.0["phase"] == "Failed" => Health::Failed,
        ("", "Pod") => ready_if(status.0["phase"] == "Succeeded" || status.is("Ready")),
        ("", "PersistentVolumeClaim") => ready_if(status.0["phase"] == "Bound"),
        ("", "Service") => ready_if(spec()["type"] != "LoadBalancer" || !json::is_empty(&spec()["clusterIP"])),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => ready_if(status.is("Established")),
        _ => status.of_any(object),
    }
}

/// Whether a Deployment has a new spec or a new verdict, leaving aside that its controller has yet to observe it.
pub(crate) fn rollout_differs(old: &View<'_>, new: &View<'_>) -> bool {
    let (old_spec, new_spec) = (&old.json()["spec"], &new.json()["spec"]);
    old_spec != new_spec || Status(old.status()).of_deployment(old_spec) != Status(new.status()).of_deployment(new_spec)
}

fn ready_if(ready: bool) -> Health {
    if ready { Health::Ready } else { Health::Progressing }
}

fn replicas(spec: &Value) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

struct Status(Value);

impl Status {
    fn count(&self, field: &str) -> i64 {
        self.0[field].as_i64().unwrap_or(0)
    }

    fn all(&self, fields: &[&str], wanted: i64) -> bool {
        fields.iter().all(|field| self.count(field) == wanted)
    }

    fn condition(&self, name: &str) -> Option<&Value> {
        json::items(&self.0["conditions"]).iter().find(|condition| condition["type"] == name)
    }

    fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition["status"] == "True")
    }

    fn of_deployment(&self, spec: &Value) -> Health {
        if self.condition("Progressing").is_some_and(|condition| condition["reason"] == "ProgressDeadlineExceeded") {
            return Health::Failed;
        }
        ready_if(self.all(&["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], replicas(spec)))
    }

    fn of_stateful_set(&self, spec: &Value) -> Health {
        let (wanted, strategy) = (replicas(spec), &spec["updateStrategy"]);
        let held_back = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
        let rolled_out = strategy["type"] == "OnDelete" || self.count("updatedReplicas") >= wanted - held_back;
        ready_if(rolled_out && self.all(&["replicas", "readyReplicas"], wanted))
    }

    fn of_any(&self, object: &View<'_>) -> Health {
        if self.is("Stalled") {
            return Health::Failed;
        }
        let ready = self.condition("Ready").map_or(!object.kind.reports_ready, |ready| {
            let current = ready["observedGeneration"].as_i64().is_none_or(|seen| Some(seen) == object.generation);
            current && ready["status"] == "True"
        });
        ready_if(ready && !self.is("Reconciling"))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::{ConfigMap, PersistentVolumeClaim},
    };
    use serde_json::json;

    use super::{Health::*, *};
    use crate::{KubeObject, kind::Kind, object::Object};

    fn verdict<K: KubeObject<DynamicType = ()>>(spec: Value, status: Value) -> Health {
        let object = Object::from_value(&json!({"metadata": {"generation": 2}, "spec": spec, "status": status}));
        of(&View::new(&Kind::of::<K>(), &object))
    }

    fn conditions(name: &str, status: &str) -> Value {
        json!({"conditions": [{"type": name, "status": status}]})
    }

    #[test]
    fn an_old_rollout_is_never_ready() {
        let rollout = |observed, total, updated| {
            let status = json!({"observedGeneration": observed, "replicas": total, "updatedReplicas": updated,
                "readyReplicas": total, "availableReplicas": total});
            [verdict::<Deployment>, verdict::<StatefulSet>].map(|of| of(json!({"replicas": 2}), status.clone()))
        };
        assert_eq!(rollout(2, 2, 2), [Ready; 2]);
        assert_eq!(rollout(1, 2, 2), [Progressing; 2], "not yet observed");
        assert_eq!(rollout(2, 2, 0), [Progressing; 2], "only old Pods");
        assert_eq!(rollout(2, 3, 2), [Progressing; 2], "an old Pod is left");
    }

    #[test]
    fn a_workload_that_nobody_has_looked_at_is_not_ready() {
        assert_eq!(verdict::<Deployment>(json!({"replicas": 0}), json!({})), Progressing);
        assert_eq!(verdict::<DaemonSet>(json!({}), json!({"desiredNumberScheduled": 0})), Progressing);
        assert_eq!(verdict::<DaemonSet>(json!({}), json!({"observedGeneration": 2})), Ready);
    }

    #[test]
    fn a_deployment_past_its_deadline_has_failed() {
        let stuck = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
        assert_eq!(verdict::<Deployment>(json!({}), json!({"observedGeneration": 2, "conditions": stuck})), Failed);
    }

    #[test]
    fn jobs_and_claims_are_ready_at_their_end() {
        assert_eq!(verdict::<Job>(json!({}), json!({"active": 1})), Progressing);
        assert_eq!(verdict::<Job>(json!({}), conditions("Complete", "True")), Ready);
        assert_eq!(verdict::<Job>(json!({}), conditions("Failed", "True")), Failed);
        assert_eq!(verdict::<PersistentVolumeClaim>(json!({}), json!({"phase": "Pending"})), Progressing);
        assert_eq!(verdict::<PersistentVolumeClaim>(json!({}), json!({"phase": "Bound"})), Ready);
    }

    #[test]
    fn any_other_kind_is_judged_by_its_conditions() {
        let any = |status| verdict::<ConfigMap>(json!({}), status);
        assert_eq!(any(json!({})), Ready);
        assert_eq!(any(conditions("Ready", "False")), Progressing);
        assert_eq!(any(conditions("Reconciling", "True")), Progressing);
        assert_eq!(any(conditions("Stalled", "True")), Failed);
        assert_eq!(
            any(json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]})),
            Progressing
        );
    }
}
