use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams},
};
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Desired, Done, Election, Error, Event, Filter, Operator, Patch, Watch};
use trimtab_cluster::{Fault, Match};

use super::secret;
use crate::support::{CLUSTER, Notes, Rig, Widget, config_map, in_time, value_of};

fn operator<K>(controller: Controller<K>) -> Operator {
    Operator::new("test").controller(controller)
}

/// The lines that name an object or a primary, and the last.
fn outline(plan: &str) -> Vec<&str> {
    plan.lines().filter(|line| !line.is_empty() && !line.starts_with(' ')).collect()
}

/// A ConfigMap for each item.
fn items() -> Controller<Widget> {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        for item in &widget.spec.items {
            cx.apply(config_map(item, &widget.spec.value)).await?;
        }
        cx.event(Event::normal("Done", "a pass ran"));
        Ok(Done::new())
    };
    let cleanup = async |_: &Widget, cx: &Context<Widget>| cx.remove::<ConfigMap>("kept").await;
    Controller::new("items", reconcile).owns::<ConfigMap>().finalizer("test.rs/items", cleanup)
}

#[tokio::test]
async fn a_plan_shows_what_a_run_then_does() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "one")).await;
    rig.patch::<Widget>("a", json!({"spec": {"items": ["kept", "dropped"]}})).await;
    rig.run(items()).await.stop().await;
    assert_eq!(rig.plan(operator(items())).await, "1 primary: no changes. Nothing was stored.\n");

    let edited = rig.patch::<Widget>("a", json!({"spec": {"value": "two", "items": ["kept", "new"]}})).await;
    let plan = rig.plan(operator(items()).leader_election(Election::new().namespace(&rig.namespace))).await;
    let expected = "\
+ create ConfigMap NS/new, for Widget a
  + data:
  +   value: two

~ change ConfigMap NS/kept, for Widget a
    data:
  -   value: one
  +   value: two

~ change Widget NS/a
";
    assert!(plan.starts_with(expected), "{plan}");
    let end = "- prune ConfigMap NS/dropped, for Widget a\n\n1 primary: 1 to create, 2 to change, 1 to prune.";
    assert!(plan.contains(end), "{plan}");
    assert_eq!(rig.get::<Widget>("a").await.unwrap().metadata, edited.metadata);
    assert!(rig.get::<ConfigMap>("dropped").await.is_some() && rig.get::<ConfigMap>("new").await.is_none());

    rig.take_writes();
    rig.run(items()).await.stop().await;
    let writes =
        ["Apply configmaps/kept", "Apply configmaps/new", "Delete configmaps/dropped", "Patch widgets/a/status"];
    assert_eq!(rig.take_writes(), writes);

    rig.delete::<Widget>("a").await;
    let expected = [
        "- delete Widget NS/a",
        "- prune ConfigMap NS/kept, for Widget a",
        "1 primary: 1 to prune, 1 to delete. Nothing was stored.",
    ];
    assert_eq!(outline(&rig.plan(operator(items())).await), expected);
    assert!(rig.get::<Widget>("a").await.is_some() && rig.get::<ConfigMap>("kept").await.is_some());
}

#[tokio::test]
async fn a_pass_sees_its_own_pretended_writes() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "")).await;
    rig.create(config_map("doomed", "real")).await;
    let log = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let look = async || {
            let all = cx.list(Filter::<ConfigMap>::new()).await?;
            let all = all.iter().filter(|map| !value_of(map).is_empty());
            log.push(all.map(|map| format!("{}={}", map.name_any(), value_of(map))).collect::<Vec<_>>().join(" "));
            trimtab::Result::<()>::Ok(())
        };
        log.push(format!("{} {:?}", cx.is_dry_run(), widget.finalizers()));
        cx.apply(config_map("made", "one")).await?;
        look().await?;
        let made = cx.apply(config_map("made", "two")).await?.read()?;
        cx.patch(&made, Patch::merge(json!({"data": {"more": "three"}}))).await?;
        cx.delete(&cx.require::<ConfigMap>("doomed").await?).await?;
        look().await?;
        cx.create(config_map("doomed", "again")).await?;
        look().await?;
        Ok(Done::new())
    };
    let controller = Controller::new("all", reconcile).watch(Watch::<ConfigMap>::new().owned().writable());
    let plan = rig
        .plan(operator(controller.finalizer("test.rs/a", async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done))))
        .await;

    assert_eq!(notes.take(), [r#"true ["test.rs/a"]"#, "doomed=real made=one", "made=two", "doomed=again made=two"]);
    for part in [
        "NS/made, for Widget a\n  + data:\n  +   more: three\n  +   value: two\n",
        "- delete ConfigMap NS/doomed\n",
        "test.rs/a",
    ] {
        assert!(plan.contains(part), "{plan}");
    }
    assert!(rig.get::<Widget>("a").await.unwrap().finalizers().is_empty());
    assert_eq!(value_of(&rig.get("doomed").await.unwrap()), "real");
}

#[tokio::test]
async fn pretended_objects_have_children_of_their_own() {
    let rig = Rig::new().await;
    let (label, tenant) = (rig.namespace.clone(), format!("{}-tenant", rig.namespace));
    let mut root = config_map("root", "");
    root.labels_mut().insert("test".into(), label.clone());
    rig.create(root).await;

    let name = tenant.clone();
    let found = async move |root: &ConfigMap, cx: &Context<ConfigMap>| {
        let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
        cx.apply(Namespace { metadata, ..Default::default() }).await?;
        let mut widget = Widget::with("inner", "deep");
        widget.spec.items.push("leaf".into());
        (widget.metadata.namespace, widget.metadata.labels) = (Some(name.clone()), root.metadata.labels.clone());
        cx.apply(widget).await?;
        Ok(Done::new())
    };
    let roots = Controller::new("roots", found).owns::<Namespace>().owns::<Widget>();
    let plan = rig.plan(operator(roots).controller(items()).namespace(&tenant).selector(format!("test={label}"))).await;

    let expected = [
        "+ create Namespace NS-tenant",
        "+ create ConfigMap NS-tenant/leaf, for Widget inner (not checked by the server)",
        "+ create Widget NS-tenant/inner (not checked by the server)",
        "~ change ConfigMap NS/root",
        "2 primaries: 3 to create, 1 to change. Nothing was stored.",
    ];
    assert_eq!(outline(&plan), expected, "{plan}");
    assert!(Api::<Namespace>::all(rig.client.clone()).get_opt(&tenant).await.unwrap().is_none());
}

#[tokio::test]
async fn the_values_of_secrets_are_hidden_wherever_they_go() {
    let rig = Rig::new().await;
    let copy = || {
        let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
            let source = cx.require::<Secret>(&widget.spec.value).await?;
            let password = String::from_utf8(source.data.unwrap()["password"].0.clone())?;
            cx.apply(secret("copy", &password)).await?;
            cx.apply(secret("short", &password[..3])).await?;
            cx.apply(config_map("url", &format!("db://me:{password}@host"))).await?;
            Ok(Done::new())
        };
        Controller::new("copy", reconcile).owns::<Secret>().owns::<ConfigMap>()
    };
    rig.create(secret("first", "qqq-sesame")).await;
    rig.create(secret("second", "zzz-sesame")).await;
    rig.create(Widget::with("a", "first")).await;
    let created = rig.plan(operator(copy())).await;
    assert!(
        created.contains("[hidden]") && created.contains("db://me:[password of Secret NS/first]@host"),
        "{created}"
    );

    rig.run(copy()).await.stop().await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "second"}})).await;
    let changed = rig.plan(operator(copy())).await;
    assert_eq!(changed.matches("[hidden, and different]").count(), 2, "{changed}");
    assert_eq!(changed.matches("db://me:[password of Secret").count(), 2, "{changed}");
    for spelling in ["sesame", "qqq", "zzz", "cXFx", "enp6"] {
        assert!(!created.contains(spelling) && !changed.contains(spelling), "{created}{changed}");
    }
}

#[tokio::test]
async fn the_client_and_other_clusters_store_nothing_either() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "")).await;
    rig.create(config_map("real", "")).await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let maps = Api::<ConfigMap>::namespaced(cx.client().clone(), &widget.namespace().unwrap());
        maps.create(&PostParams::default(), &config_map("raw", "\u{1b}[2J")).await?;
        maps.delete("real", &DeleteParams::default()).await?;
        maps.delete_collection(&DeleteParams::default(), &Default::default()).await?;
        cx.cluster("far")?.apply(config_map("remote", "")).await?;
        Ok(Done::new())
    };
    let controller = Controller::new("raw", reconcile).watch(Watch::<ConfigMap>::new().cluster("far").owned());
    let plan = rig.plan(operator(controller).cluster("far", std::future::ready(CLUSTER.client()))).await;

    for line in [
        "+ create ConfigMap NS/raw\n",
        "- delete ConfigMap NS/real\n",
        "whatever DELETE /api/v1/namespaces/NS/configmaps does\n",
        "+ create ConfigMap NS/remote in the cluster far\n",
    ] {
        assert!(plan.contains(line) && !plan.contains('\u{1b}'), "{plan}");
    }
    assert!(rig.get::<ConfigMap>("real").await.is_some());
    assert!(rig.get::<ConfigMap>("raw").await.is_none() && rig.get::<ConfigMap>("remote").await.is_none());
}

#[tokio::test]
async fn a_replacement_is_a_delete_and_a_create() {
    let rig = Rig::new().await;
    let frozen = || {
        let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
            let map = ConfigMap { immutable: Some(true), ..config_map("frozen", &widget.spec.value) };
            cx.apply(Desired::new(map).replace_if_immutable()).await?;
            Ok(Done::new())
        };
        Controller::new("frozen", reconcile).owns::<ConfigMap>().keeps_ready(false)
    };
    rig.create(Widget::with("a", "one")).await;
    rig.run(frozen()).await.stop().await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    let expected = [
        "- delete ConfigMap NS/frozen, for Widget a",
        "+ create ConfigMap NS/frozen, for Widget a (not checked by the server)",
        "1 primary: 1 to create, 1 to delete. Nothing was stored.",
    ];
    assert_eq!(outline(&rig.plan(operator(frozen())).await), expected);
}

#[tokio::test]
async fn a_pass_that_stops_early_is_named_and_is_not_repeated() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    for name in ["again", "invalid", "panics", "waits"] {
        rig.create(Widget::with(name, "")).await;
    }
    let log = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        log.push(widget.name_any());
        match &*widget.name_any() {
            "again" => Ok(Done::again()),
            "invalid" => cx.apply(config_map("Not_A_Name", "")).await.map(|_| Done::new()),
            "waits" => Err(Error::wait("for rain")),
            _ => panic!("on purpose"),
        }
    };
    let plan = rig.plan(operator(Controller::new("stops", reconcile).owns::<ConfigMap>().keeps_ready(false))).await;
    for start in [
        "! Widget NS/again asks for another pass\n",
        "! Widget NS/invalid would fail: cannot apply ConfigMap NS/Not_A_Name",
        "! Widget NS/panics would fail: the pass panicked: on purpose\n",
        "! Widget NS/waits would wait: for rain\n",
    ] {
        assert!(plan.contains(start), "{plan}");
    }
    assert_eq!(notes.take().len(), 4);
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_is_an_error() {
    let rig = Rig::new().await;
    let _refusal = rig.proxy.inject(Match::any().resource("configmaps"), Fault::status(403));
    let plan = operator(items()).namespace(&rig.namespace).plan(rig.proxy.client().unwrap());
    let error = in_time(plan).await.unwrap_err().to_string();
    assert!(error.starts_with("cannot see ConfigMap (v1)") && error.contains("forbidden"), "{error}");
}
