//! What `manifests` prints and writes, and the operator under the role in it.

use std::{fs, path::Path, process::Command};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{Namespace, Pod, ServiceAccount},
        networking::v1::Ingress,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use trimtab_cluster::{Cluster, Match, Proxy};

use crate::support::{CLUSTER, PROGRAM, Process, Rig, crd, eventually};

fn printed(command: &mut Command) -> Vec<Value> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_saphyr::read(&mut &output.stdout[..]).map(Result::unwrap).collect()
}

fn manifests(args: &[&str]) -> Vec<Value> {
    // A variable of whoever prints them must not count.
    printed(Command::new(PROGRAM).args(["manifests", "--image=webpage:1"]).args(args).env("WATCH_NAMESPACE", "other"))
}

fn outline(objects: &[Value]) -> Vec<String> {
    let line = |object: &Value| {
        let parts = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
        parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    objects.iter().map(line).collect()
}

fn find<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["kind"] == kind).unwrap()
}

async fn apply(client: &Client, objects: &[Value]) {
    for object in objects {
        let object: DynamicObject = from_value(object.clone()).unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap());
        let api: Api<DynamicObject> = match &object.metadata.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let params = PatchParams::apply("test").force().validation_strict();
        api.patch(object.metadata.name.as_ref().unwrap(), &params, &Patch::Apply(&object)).await.unwrap();
    }
}

/// A way to the server with a real token of the operator's account, as its Pod would have.
async fn as_its_account(cluster: &Cluster, namespace: &str) -> Proxy {
    let accounts = Api::<ServiceAccount>::namespaced(cluster.client().unwrap(), namespace);
    let request = from_value(json!({"spec": {"audiences": []}})).unwrap();
    let token = accounts.create_token_request("webpage", &PostParams::default(), &request).await.unwrap();
    let mut config = cluster.config();
    config.auth_info.token = Some(token.status.unwrap().token.into());
    config.default_namespace = namespace.into();
    Proxy::start(config).await.unwrap()
}

/// Runs the program with the arguments of the Deployment's container.
fn run_as_deployed(objects: &mut [Value], proxy: &Proxy) -> Process {
    let args = &find(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"];
    let args: Vec<_> = args.as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    assert_eq!(args[0], "run");
    Process::start(proxy.kubeconfig(), &[&args[1..], &["--log-level=info,trimtab::cli=debug"]].concat())
}

#[test]
fn the_role_has_what_the_declarations_need_and_no_more() {
    let mut objects = manifests(&["--install-namespace=ops"]);
    let expected = [
        "CustomResourceDefinition webpages.example.com",
        "ServiceAccount ops webpage",
        "ClusterRole webpage",
        "ClusterRoleBinding webpage",
        "Role ops webpage-internal",
        "RoleBinding ops webpage-internal",
        "Deployment ops webpage",
    ];
    assert_eq!(outline(&objects), expected);

    let rule = |group, resources: &[&str], verbs: &str| json!({"apiGroups": [group], "resources": resources, "verbs": verbs.split(' ').collect::<Vec<_>>()});
    let owned = "create delete get list patch watch";
    let rules = [
        rule("", &["configmaps", "services"], owned),
        rule("", &["events"], "create patch"),
        rule("apps", &["deployments"], owned),
        rule("example.com", &["webpages"], "get list patch watch"),
        rule("example.com", &["webpages/status"], "patch"),
        rule("example.com", &["webpages/finalizers"], "update"),
        rule("networking.k8s.io", &["ingresses"], owned),
    ];
    assert_eq!(find(&mut objects, "ClusterRole")["rules"], json!(rules));
}

#[test]
fn sharding_gives_three_replicas_and_needs_no_further_right() {
    let (mut sharded, elected) = (manifests(&["--sharded"]), manifests(&[]));
    let spec = find(&mut sharded, "Deployment")["spec"].take();
    let args = &spec["template"]["spec"]["containers"][0]["args"];
    assert_eq!((&spec["replicas"], args), (&json!(3), &json!(["run", "--sharded"])));
    assert_eq!(sharded[..sharded.len() - 1], elected[..elected.len() - 1]);
}

#[test]
fn listed_namespaces_get_roles_and_the_flags_reach_the_container() {
    let mut objects = manifests(&["--namespace=a", "--namespace=b", "--leader-elect=false", "--log-level=$(X)"]);
    let roles = ["Role a webpage", "RoleBinding a webpage", "Role b webpage", "RoleBinding b webpage"];
    assert_eq!(outline(&objects)[2..], [&roles[..], &["Deployment webpage-system webpage"]].concat());

    let spec = &find(&mut objects, "Deployment")["spec"];
    assert_eq!((&spec["replicas"], &spec["strategy"]), (&json!(1), &json!({"type": "Recreate"})));
    let args = ["run", "--namespace=a", "--namespace=b", "--log-level=$$(X)", "--leader-elect=false"];
    assert_eq!(spec["template"]["spec"]["containers"][0]["args"], json!(args));
}

#[test]
fn an_installation_that_could_not_work_is_refused() {
    for (args, cause) in [
        ("--install-namespace=Ops", "\"Ops\" is not a valid namespace"),
        ("--leader-elect=false --replicas=2", "all 2 replicas would write"),
        ("--health-probe-bind-address=127.0.0.1:8081", "the kubelet cannot reach"),
        ("--selector=a===", "selector"),
    ] {
        let output = Command::new(PROGRAM).args(["manifests", "--image=i"]).args(args.split(' ')).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && output.stdout.is_empty() && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_strict_cluster_accepts_them_and_the_operator_works_with_its_own_token() {
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let cluster = Cluster::builder().api_server_arg(strict).crd(crd()).start().unwrap();
    let rig = Rig::on(&cluster).await;
    let metadata = json!({"name": "ops", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    let namespace: Namespace = from_value(json!({"metadata": metadata})).unwrap();
    Api::all(rig.client.clone()).create(&PostParams::default(), &namespace).await.unwrap();
    let mut objects = manifests(&["--install-namespace=ops"]);
    apply(&rig.client, &objects).await;

    // The level is enforced on Pods alone.
    let pods = Api::<Pod>::namespaced(rig.client.clone(), "ops");
    let mut pod: Pod = from_value(find(&mut objects, "Deployment")["spec"]["template"].clone()).unwrap();
    pod.metadata.generate_name = Some("webpage-".into());
    pods.create(&PostParams::default(), &pod).await.unwrap();
    pod.spec.as_mut().unwrap().security_context = None;
    assert!(pods.create(&PostParams::default(), &pod).await.unwrap_err().to_string().contains("PodSecurity"));

    let proxy = as_its_account(&cluster, "ops").await;
    let operator = run_as_deployed(&mut objects, &proxy);
    operator.until_ready().await;
    rig.apply("a", json!({"html": "", "host": "a.example.com"})).await;
    rig.until_reason("a", "Progressing").await;
    let deployments = Api::<Deployment>::namespaced(rig.client.clone(), &rig.namespace);
    let available = json!([{"type": "Available", "status": "True"}]);
    let status = json!({"status": {
        "observedGeneration": deployments.get("a").await.unwrap().metadata.generation, "conditions": available,
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    }});
    deployments.patch_status("a", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    rig.until_reason("a", "Reconciled").await;

    rig.pages.delete("a", &DeleteParams::background()).await.unwrap();
    eventually(async || rig.pages.get_opt("a").await.unwrap().map_or(Ok(()), Err)).await;
    assert_eq!(Api::<Ingress>::namespaced(rig.client.clone(), &rig.namespace).get_opt("a").await.unwrap(), None);
    Api::<Lease>::namespaced(rig.client.clone(), "ops").get("webpage-leader").await.unwrap();
    eventually(async || operator.log().contains("no permission is missing").then_some(()).ok_or(operator.log())).await;
    let refused: Vec<_> = proxy.requests(Match::any()).into_iter().filter(|it| it.status == Some(403)).collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test]
async fn missing_permissions_are_named_verb_by_verb_at_the_start() {
    let rig = Rig::new().await;
    let namespace = &rig.namespace;
    let mut objects = manifests(&["--install-namespace", namespace, "--namespace", namespace]);
    for rule in find(&mut objects, "Role")["rules"].as_array_mut().unwrap() {
        match rule["resources"][0].as_str().unwrap() {
            "ingresses" => rule["verbs"] = json!(["get", "list", "watch", "patch"]),
            "webpages/status" => rule["verbs"] = json!(["get"]),
            _ => {}
        }
    }
    apply(&rig.client, &objects[1..]).await;

    let proxy = as_its_account(&CLUSTER, namespace).await;
    let operator = run_as_deployed(&mut objects, &proxy);
    let expected = [
        format!("missing permission: patch on webpages.example.com/status in {namespace}"),
        format!("missing permission: create, delete on ingresses.networking.k8s.io in {namespace}"),
    ];
    eventually(async || {
        let lines = serde_json::Deserializer::from_str(&operator.log()).into_iter().flatten().collect::<Vec<Value>>();
        let errors = lines.iter().filter(|line| line["level"] == "ERROR").map(|line| line["message"].clone());
        Some(errors.collect::<Value>()).filter(|errors| *errors != json!(expected)).map_or(Ok(()), Err)
    })
    .await;
    operator.until_ready().await;
}

/// Text that means something to Helm or to YAML.
const AWKWARD: &str = "--log-level={{ .Values.image }} {{{ \"a\": #b";

fn write_chart(folder: &Path) {
    assert!(manifests(&["--helm", folder.to_str().unwrap(), AWKWARD]).is_empty());
}

/// Checks that a rendering for the namespace `123` is the printed manifests, empty fields aside.
fn assert_same_as_printed(mut rendered: Vec<Value>) {
    fn trim(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(trim),
            Value::Object(fields) => fields.retain(|_, field| {
                trim(field);
                *field != json!([]) && *field != json!({})
            }),
            _ => {}
        }
    }
    let kept = find(&mut rendered, "CustomResourceDefinition")["metadata"]["annotations"].as_object_mut().unwrap();
    assert_eq!(kept.remove("helm.sh/resource-policy"), Some("keep".into()));
    let [rendered, printed] = [rendered, manifests(&["--install-namespace=123", AWKWARD])].map(|mut objects| {
        objects.iter_mut().for_each(trim);
        objects.sort_by_key(|object| object["kind"].to_string());
        objects
    });
    assert_eq!(rendered, printed);
}

#[test]
fn the_chart_with_its_default_values_is_the_manifests() {
    let folder = tempfile::tempdir().unwrap();
    write_chart(folder.path());
    let read = |path| fs::read_to_string(folder.path().join(path)).unwrap();
    let values: Value = serde_saphyr::from_str(&read("values.yaml")).unwrap();

    let (mut text, templates) = (String::new(), read("templates/crds.yaml") + &read("templates/operator.yaml"));
    let mut rest = templates.as_str();
    while let Some((before, action)) = rest.split_once("{{ ") {
        let action = action.split_once(" }}").unwrap();
        let value = match action.0 {
            "\"{{\"" => "{{".into(),
            ".Release.Namespace" => "123".into(),
            ".Release.Namespace | quote" => "\"123\"".into(),
            other => values[other.strip_prefix(".Values.").unwrap().strip_suffix(" | toJson").unwrap()].to_string(),
        };
        (text, rest) = (text + before + &value, action.1);
    }
    assert_same_as_printed(serde_saphyr::read(&mut (text + rest).as_bytes()).map(Result::unwrap).collect());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn helm_renders_installs_and_removes_the_chart() {
    let (folder, cluster) = (tempfile::tempdir().unwrap(), Cluster::builder().start().unwrap());
    write_chart(folder.path());
    let helm = |args: &str| {
        let mut helm = Command::new("helm");
        helm.args(args.split(' ')).arg("--namespace=123").current_dir(&folder).env("KUBECONFIG", cluster.kubeconfig());
        helm
    };
    assert_same_as_printed(printed(&mut helm("template pages .")));

    for step in ["lint --strict .", "install pages . --create-namespace", "upgrade pages . --set=replicas=3"] {
        assert!(helm(step).status().unwrap().success(), "{step}");
    }
    let deployments = Api::<Deployment>::namespaced(cluster.client().unwrap(), "123");
    assert_eq!(deployments.get("webpage").await.unwrap().spec.unwrap().replicas, Some(3));

    assert!(helm("uninstall pages").status().unwrap().success());
    assert_eq!(deployments.get_opt("webpage").await.unwrap(), None);
    let crds = Api::<CustomResourceDefinition>::all(cluster.client().unwrap());
    assert_eq!(crds.get("webpages.example.com").await.unwrap().metadata.deletion_timestamp, None);
}
