//! What an operator sees: namespaces, selectors, parts of objects, kinds that come and go, and other clusters.

mod bad_input;
mod bodies;
mod clusters;
mod kinds;
mod namespaces;
mod selectors;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};
use trimtab::{Context, Controller, Done, Operator, Reconciler};

use crate::support::{Notes, Running, Widget, config_map};

/// Copies each Widget's value to a ConfigMap, and notes `name=value` for each pass.
fn copy(passes: &Notes) -> impl Reconciler<Widget> {
    let passes = passes.clone();
    async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(format!("{}={}", widget.name_any(), widget.spec.value));
        cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
        Ok(Done::new())
    }
}

fn mirror(passes: &Notes) -> Controller<Widget> {
    Controller::new("mirror", copy(passes)).owns::<ConfigMap>()
}

fn operator<K>(controller: Controller<K>) -> Operator {
    Operator::new("test").controller(controller)
}

fn labelled<K: Resource>(mut object: K, key: &str, value: &str) -> K {
    object.labels_mut().insert(key.into(), value.into());
    object
}

impl Running {
    /// The notes that have been left since the last call, once the operator has settled, in alphabetical order.
    async fn noted(&self, notes: &Notes) -> Vec<String> {
        self.settled().await;
        let mut notes = notes.take();
        notes.sort();
        notes
    }

    /// The values of the series `name` for `kind`: one for each cache or watch of it.
    fn series(&self, name: &str, kind: &str) -> Vec<f64> {
        let (text, prefix) = (self.monitor.metrics(), format!("{name}{{kind=\"{kind}\""));
        let lines = text.lines().filter(|line| line.starts_with(&prefix));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }
}

const NONE: [&str; 0] = [];
