//! Asking a user's function about an object that does not fit its Rust type.
//!
//! Such an object is usually wrong in one value, which an index or a mapper does not read. So that value is swapped for
//! each of several that fit, and if the function's answer is always the same, that is its answer for the object.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::View;
use crate::{error::contain, json::items};

/// Each fault costs some dozens of decodings, with the engine locked.
const MAX_FAULTS: usize = 4;

type Fault = serde_path_to_error::Error<serde_json::Error>;

impl View<'_> {
    /// What `ask` says of the object. `None` if it panics, or if the answer may depend on what cannot be decoded.
    pub(crate) fn answer<T: DeserializeOwned + 'static, V: PartialEq>(&self, ask: impl Fn(&T) -> V) -> Option<V> {
        if let Some(object) = self.typed() {
            return contain(|| ask(&object));
        }
        let decode = |json: &Value| -> Result<T, Fault> {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json.to_string()))
        };
        contain(|| {
            let mended = mendings(self.json().clone(), &|json| decode(json).err())?;
            let mut answers = mended.map(|json| decode(&json).ok().map(|object| ask(&object)));
            let first = answers.next()??;
            answers.all(|answer| answer.as_ref() == Some(&first)).then_some(first)
        })?
    }
}

/// Versions of `json` without a fault, which between them have at least two values in the place of each.
fn mendings(
    mut json: Value,
    fault_of: &dyn Fn(&Value) -> Option<Fault>,
) -> Option<impl Iterator<Item = Value> + use<>> {
    let mut choices = Vec::new();
    while let Some(fault) = fault_of(&json) {
        let path = path_of(&fault);
        let fits = |stand_in: &Value| {
            with(&json, &path, stand_in).is_some_and(|tried| fault_of(&tried).is_none_or(|next| path_of(&next) != path))
        };
        let fitting: Vec<_> = stand_ins(&fault).into_iter().filter(fits).collect();
        if fitting.len() < 2 || choices.len() == MAX_FAULTS {
            return None;
        }
        json = with(&json, &path, &fitting[0])?;
        choices.push((path, fitting));
    }
    let swaps = choices.into_iter().flat_map(|(path, fitting)| fitting.into_iter().map(move |it| (path.clone(), it)));
    Some(swaps.filter_map(move |(path, stand_in)| with(&json, &path, &stand_in)))
}

fn path_of(fault: &Fault) -> Vec<String> {
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => index.to_string(),
        named => named.to_string(),
    };
    let message = fault.inner().to_string();
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    fault.path().iter().map(step).chain(missing.map(Into::into)).collect()
}

/// Values of each simple type, and the variants that the message quotes if an enum was expected.
fn stand_ins(fault: &Fault) -> Vec<Value> {
    let message = fault.inner().to_string();
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    let simple = json!([null, false, true, 0, 1, 127, "", "1970-01-01T00:00:00Z"]);
    items(&simple).iter().cloned().chain(expected.split('`').skip(1).step_by(2).map(Value::from)).collect()
}

/// `json` with `stand_in` at `path`. A list or a map is never swapped, since what it holds may be what is asked for.
fn with(json: &Value, path: &[String], stand_in: &Value) -> Option<Value> {
    let mut json = json.clone();
    let place = path.iter().try_fold(&mut json, |parent, step| match parent {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        Value::Object(map) => Some(map.entry(step).or_insert(Value::Null)),
        _ => None,
    })?;
    let replaced = std::mem::replace(place, stand_in.clone());
    (!replaced.is_array() && !replaced.is_object()).then_some(json)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde::Deserialize;

    use super::*;
    use crate::{kind::Kind, object::Object};

    #[derive(Deserialize)]
    struct Route {
        backends: Vec<Backend>,
    }

    #[derive(Deserialize)]
    struct Backend {
        name: String,
        port: u16,
        mode: Option<Mode>,
    }

    #[derive(Deserialize, PartialEq)]
    enum Mode {
        Off,
        Mirror,
        On,
    }

    fn answer<V: PartialEq>(backends: &Value, ask: fn(&Backend) -> V) -> Option<Vec<V>> {
        let object = Object::from_value(&json!({ "backends": backends }));
        View::new(&Kind::of::<ConfigMap>(), &object).answer(|route: &Route| route.backends.iter().map(ask).collect())
    }

    #[test]
    fn faults_that_the_function_does_not_read_leave_its_answer_known() {
        let backends = json!([{"name": "a", "port": 70000}, {"name": "b"}, {"name": "c", "port": 1, "mode": "New"}]);
        assert_eq!(answer(&backends, |backend| backend.name.clone()).unwrap(), ["a", "b", "c"]);
    }

    #[test]
    fn a_fault_that_the_function_reads_leaves_it_unknown() {
        assert_eq!(answer(&json!([{"name": "a", "port": -1}]), |backend| backend.port), None);
        assert_eq!(answer(&json!([{"name": 5, "port": 1}]), |backend| backend.name.clone()), None);
        let new_mode = json!([{"name": "a", "port": 1, "mode": "New"}]);
        assert_eq!(answer(&new_mode, |backend| backend.mode == Some(Mode::Mirror)), None);
    }

    #[test]
    fn so_do_a_wrong_shape_too_many_faults_and_a_panic() {
        assert_eq!(answer(&json!({"name": "a", "port": 1}), |_| ()), None);
        assert_eq!(answer(&json!([{"name": "a", "port": {"number": 1}}]), |_| ()), None);
        assert_eq!(answer(&vec![json!({"name": "a"}); MAX_FAULTS + 1].into(), |_| ()), None);
        assert_eq!(answer(&json!([{"name": "a"}]), |backend| assert_ne!(backend.port, 1)), None);
    }
}
