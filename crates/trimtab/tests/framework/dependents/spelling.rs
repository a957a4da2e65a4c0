//! Types whose JSON is not as a tree would spell it.

use std::collections::HashMap;

use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_str, json, value::RawValue};
use trimtab::{Context, Controller, Done, Result};

use super::{kit::Home, objects::gizmo};
use crate::support::Widget;

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(group = "dependents.trimtab.rs", version = "v1", kind = "Gizmo", namespaced, schema = "disabled")]
struct GizmoSpec {
    size: i64,
    free: Box<RawValue>,
    #[serde(flatten)]
    overrides: HashMap<String, Value>,
}

/// The Widget's value is the text of `free`, and its items hold the overrides.
async fn make(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    let overrides = widget.spec.items.first().map(|item| from_str(item)).transpose()?.unwrap_or_default();
    cx.apply(Gizmo::new("a", GizmoSpec { size: 1, free: from_str(&widget.spec.value)?, overrides })).await?;
    Ok(Done::new())
}

fn controller() -> Controller<Widget> {
    Controller::new("maker", make).owns::<Gizmo>()
}

async fn assert_takes_one_write(free: &str, overrides: Value, spec: Value) {
    let home = Home::new().await;
    home.ask("a", free, &[&overrides]).await;
    let operator = home.run(controller()).await;
    assert_eq!(home.writes(&operator).await, ["Apply gizmos/a"]);
    assert_eq!(home.at(&gizmo("v1", json!({})), "a").get().await["spec"], spec);
    home.assert_quiet(operator, controller()).await;
}

#[tokio::test]
async fn a_raw_value_may_be_spelt_in_ways_that_yaml_refuses() {
    let spec = json!({"mode": "auto", "size": 1, "free": {"a": "🦀/"}});
    assert_takes_one_write("{\n\t\"a\"\n: \"\\ud83e\\udd80\\/\"}", json!({}), spec).await;
}

#[tokio::test]
async fn of_a_field_and_a_flattened_member_with_its_name_the_later_counts() {
    let overrides = json!({"size": 2, "free": {"b": 2}, "mode": "manual", "ratio": 0.5});
    assert_takes_one_write(r#"{"a":1}"#, overrides.clone(), overrides).await;
}

#[tokio::test]
async fn a_raw_value_that_is_nested_without_end_fails_only_its_primary() {
    let home = Home::new().await;
    home.ask("a", r#"{"a":1}"#, &[]).await;
    let operator = home.run(controller()).await;
    home.writes(&operator).await;

    home.ask("a", &format!("{}1{}", r#"{"a":"#.repeat(50_000), "}".repeat(50_000)), &[]).await;
    let failed = |widget: &Widget| widget.ready().is_some_and(|ready| ready.message.contains("recursion limit"));
    home.until("a", failed).await;
}
