//! Objects that do not decode, and declarations that are wrong.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, CustomResource, CustomResourceExt, ResourceExt, api::DynamicObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cleanup, Context, Controller, Done, Index, Name, Operator, Watch};
use trimtab_cluster::{Match, install_crd};

use crate::support::{Rig, Widget, config_map};

/// The schema takes sizes that the Rust type does not.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "test.trimtab.rs", version = "v1", kind = "Fussy", namespaced, status = "FussyStatus")]
struct FussySpec {
    #[schemars(with = "Vec<i64>")]
    sizes: Vec<u8>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct FussyStatus {
    conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>,
}

struct Fussies(Api<DynamicObject>);

impl Fussies {
    async fn new(rig: &Rig) -> Self {
        install_crd(&rig.client, &Fussy::crd()).await.unwrap();
        Self(Api::namespaced_with(rig.client.clone(), &rig.namespace, &Fussy::api_resource()))
    }

    async fn set(&self, name: &str, sizes: Value) {
        let object = DynamicObject::new(name, &Fussy::api_resource()).data(json!({"spec": {"sizes": sizes}}));
        self.0.patch(name, &kube::api::PatchParams::apply("test"), &kube::api::Patch::Apply(object)).await.unwrap();
    }

    async fn ready(&self, name: &str) -> [String; 2] {
        let ready = self.0.get(name).await.unwrap().data["status"]["conditions"][0].take();
        ["reason", "message"].map(|field| ready[field].as_str().unwrap().to_owned())
    }
}

#[tokio::test]
async fn an_undecodable_primary_says_where_and_stops_nothing_else() {
    let rig = Rig::new().await;
    let fussies = Fussies::new(&rig).await;
    fussies.set("bad", json!([1, -5])).await;
    fussies.set("good", json!([1])).await;
    let operator = rig.run(Controller::new("fussy", async |_: &Fussy, _: &Context<Fussy>| Ok(Done::new()))).await;

    let cause = "invalid value: integer `-5`, expected u8";
    let message = format!("Fussy {}/bad cannot be decoded at spec.sizes[1]: {cause}", rig.namespace);
    assert_eq!(fussies.ready("bad").await, ["Undecodable", &message]);
    assert_eq!(fussies.ready("good").await, ["Reconciled", ""]);

    fussies.set("bad", json!([1, 5])).await;
    operator.settled().await;
    assert_eq!(fussies.ready("bad").await, ["Reconciled", ""]);
}

#[tokio::test]
async fn an_undecodable_secondary_is_never_taken_for_absent() {
    const BY_SIZE: Index<Fussy> = Index::new("size", |fussy| fussy.spec.sizes.iter().map(u8::to_string).collect());
    let rig = Rig::new().await;
    let fussies = Fussies::new(&rig).await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        // Even a reconciler that swallows the error must not lose its child over it.
        let found = match widget.spec.value.as_str() {
            "" => cx.get::<Fussy>("x").await.ok().flatten().is_some(),
            size => !cx.list(BY_SIZE.is(size)).await.unwrap_or_default().is_empty(),
        };
        if found {
            cx.apply(config_map(&widget.name_any(), "")).await?;
        }
        Ok(Done::new())
    };
    let controller = || Controller::new("reader", reconcile).owns::<ConfigMap>().watch(Watch::new().index(BY_SIZE));
    let names = ["by-name", "by-index", "unrelated"];
    let reasons = async || {
        let mut reasons = Vec::new();
        for name in names {
            assert!(rig.get::<ConfigMap>(name).await.is_some(), "the child of {name} was pruned");
            reasons.push(rig.get::<Widget>(name).await.unwrap().reason().unwrap().to_owned());
        }
        reasons
    };
    fussies.set("x", json!([1])).await;
    fussies.set("y", json!([2])).await;
    for (name, value) in names.into_iter().zip(["", "1", "2"]) {
        rig.create(Widget::with(name, value)).await;
    }
    let operator = rig.run(controller()).await;

    fussies.set("x", json!([1, 256])).await;
    operator.settled().await;
    assert_eq!(reasons().await, ["Undecodable", "Undecodable", "Reconciled"]);

    // After a restart nobody knows where the index had it, so no look-up can rule it out.
    operator.stop().await;
    let operator = rig.run(controller()).await;
    assert_eq!(reasons().await, ["Undecodable"; 3]);

    fussies.set("x", json!([1])).await;
    operator.settled().await;
    assert_eq!(reasons().await, ["Reconciled"; 3]);
}

#[tokio::test]
async fn what_was_not_declared_is_an_error_that_names_the_missing_line() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        match widget.name_any().as_str() {
            "read" => drop(cx.get::<Secret>("a").await?),
            "apply" => drop(cx.apply(config_map("a", "")).await?),
            "create" => drop(cx.create(config_map("a", "")).await?),
            _ => drop(cx.get::<ConfigMap>(Name::new("a").namespace("far")).await?),
        }
        Ok(Done::new())
    };
    let expected = [
        ("read", "the controller lax needs `.reads::<Secret>()`"),
        ("apply", "the controller lax needs `.owns::<ConfigMap>()`"),
        ("create", "the controller lax needs `.watch(Watch::<ConfigMap>::new().writable())`"),
        ("elsewhere", r#"ConfigMap is not watched in the namespace "far""#),
    ];
    for (name, _) in expected {
        rig.create(Widget::with(name, "")).await;
    }
    let _operator = rig.run(Controller::new("lax", reconcile).reads::<ConfigMap>()).await;
    for (name, message) in expected {
        assert_eq!(rig.get::<Widget>(name).await.unwrap().ready().unwrap().message, message);
    }
    assert_eq!(rig.proxy.count(Match::any().resource("secrets")), 0, "a read must not start a watch");
}

#[tokio::test]
async fn a_wrong_declaration_fails_at_start_and_is_named() {
    let rig = Rig::new().await;
    let named = |name| Controller::new(name, async |_: &Widget, _: &Context<Widget>| Ok(Done::new()));
    let cleanup = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done);
    let one = |controller| Operator::new("test").controller(controller);
    for (operator, message) in [
        (Operator::new("test"), "the operator test has no controller"),
        (one(named("Big One")), r#""Big One" is not a valid controller name"#),
        (one(named("a")).controller(named("a")), "two controllers are named a"),
        (one(named("a")).namespace("x/y"), r#""x/y" is not a valid namespace"#),
        (one(named("a").workers(0)), "the controller a needs at least one worker"),
        (one(named("a").finalizer("bare", cleanup)), r#""bare" is not a valid finalizer"#),
        (
            one(named("a").finalizer("x.rs/f", cleanup)).controller(named("b").finalizer("x.rs/f", cleanup)),
            "two controllers of Widget have the finalizer x.rs/f",
        ),
        (one(named("a").keeps_ready(true)).controller(named("b").keeps_ready(true)), "two controllers of Widget ask"),
    ] {
        let error = operator.run(rig.proxy.client().unwrap(), std::future::ready(())).await.unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
    }
    assert_eq!(rig.proxy.count(Match::any()), 0);
}
