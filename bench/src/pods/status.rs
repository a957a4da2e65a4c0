//! What the scheduler, the network plugin and the kubelet report about a Pod.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{app::App, words::Words};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Running,
    Crashing,
    Completed,
}

pub(super) fn unschedulable(nodes: u32, rng: &mut Rng) -> Value {
    let full = rng.u32(1..nodes);
    let message = format!(
        "0/{nodes} nodes are available: {full} Insufficient memory, {} node(s) had untolerated taint.",
        nodes - full
    );
    json!({"status": {"conditions": [{
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message,
        "lastTransitionTime": format!("{}:00Z", rng.minute()),
    }]}})
}

pub(super) fn attached(ip: &str, rng: &mut Rng) -> Value {
    let mac = [2; 6].map(|length| rng.hex(length)).join(":");
    let networks = json!([{"name": "cluster-network", "interface": "eth0", "ips": [ip], "mac": mac, "default": true}]);
    json!({"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": format!("{networks:#}")}}})
}

pub(super) fn started(pod: &Value, app: &App, host_ip: &str, ip: &str, rng: &mut Rng) -> Value {
    let fate = match (app.owner.ends_with("Set"), rng.u32(..100)) {
        (true, 0..3) => Fate::Crashing,
        (false, 0..70) => Fate::Completed,
        _ => Fate::Running,
    };
    let minute = rng.minute();
    let conditions = ["PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"];
    let conditions = (0..).zip(conditions).map(|(step, name)| {
        let time = format!("{minute}:{:02}Z", step * 10 + rng.u8(..10));
        let mut condition = json!({"type": name, "status": "True", "lastTransitionTime": time});
        if name.ends_with("Ready") && fate != Fate::Running {
            condition["status"] = json!("False");
            condition["reason"] = json!(if fate == Fate::Completed { "PodCompleted" } else { "ContainersNotReady" });
        }
        condition
    });
    let conditions: Value = conditions.collect();
    let mut statuses = |list: &str, fate| -> Value {
        pod["spec"][list].as_array().into_iter().flatten().map(|spec| container(spec, fate, &minute, rng)).collect()
    };
    json!({"status": {
        "phase": if fate == Fate::Completed { "Succeeded" } else { "Running" },
        "conditions": conditions,
        "startTime": format!("{minute}:00Z"),
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "initContainerStatuses": statuses("initContainers", Fate::Completed),
        "containerStatuses": statuses("containers", fate),
    }})
}

fn container(spec: &Value, fate: Fate, minute: &str, rng: &mut Rng) -> Value {
    let image = spec["image"].as_str().unwrap_or_default();
    let (id, started) = (format!("containerd://{}", rng.hex(64)), format!("{minute}:{}Z", rng.u8(10..30)));
    let ended = |id: &str, code: u8, reason: &str| {
        let finished = format!("{minute}:59Z");
        json!({"terminated": {"containerID": id, "exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}})
    };
    let state = match fate {
        Fate::Running => json!({"running": {"startedAt": started}}),
        Fate::Crashing => {
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container"}})
        }
        Fate::Completed => ended(&id, 0, "Completed"),
    };
    let mut status = json!({
        "name": spec["name"],
        "image": image,
        "imageID": format!("{}@sha256:{}", image.split(':').next().unwrap_or(image), digest(image)),
        "containerID": id,
        "ready": fate == Fate::Running,
        "started": fate == Fate::Running,
        "restartCount": 0,
        "state": state,
        "resources": spec["resources"],
        "allocatedResources": spec["resources"]["requests"],
        "volumeMounts": spec["volumeMounts"],
    });
    if fate == Fate::Crashing || (fate == Fate::Running && rng.percent(10)) {
        status["restartCount"] = json!(rng.u16(1..200));
        status["lastState"] = ended(&format!("containerd://{}", rng.hex(64)), 137, rng.word("OOMKilled Error"));
    }
    status
}

/// The same for the same image.
fn digest(image: &str) -> String {
    let mut hasher = DefaultHasher::new();
    image.hash(&mut hasher);
    Rng::with_seed(hasher.finish()).hex(64)
}
