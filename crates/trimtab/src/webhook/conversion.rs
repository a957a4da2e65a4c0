//! Conversion between the versions of a custom kind, and the `ConversionReview` around it.

use std::{fmt, marker::PhantomData};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::crd::merge_crds};
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::admission::decode;
use crate::{Error, KubeObject, Result, json::map_at};

pub(super) const PATH: &str = "/convert";

/// The versions of a custom kind. Each converts to and from the hub `K`, with `From` or `TryFrom`.
///
/// A conversion must lose nothing on the way there and back, and must not wait for anything. Of the metadata it can
/// change only labels and annotations, and need not copy any.
#[must_use]
pub struct Conversion<K> {
    pub(super) converter: Converter,
    marker: PhantomData<fn() -> K>,
}

/// A conversion with its types erased.
pub(super) struct Converter {
    /// The hub comes first.
    versions: Vec<Version>,
    stored: String,
}

struct Version {
    api_version: String,
    crd: CustomResourceDefinition,
    to_hub: fn(Value) -> Result<Value>,
    from_hub: fn(Value) -> Result<Value>,
}

impl<K: KubeObject<DynamicType = ()> + CustomResourceExt> Conversion<K> {
    /// A kind with the one version `K`, in which it is stored.
    pub fn new() -> Self {
        let hub = Version { api_version: K::api_version(&()).into(), crd: K::crd(), to_hub: Ok, from_hub: Ok };
        Self { converter: Converter { versions: vec![hub], stored: K::version(&()).into() }, marker: PhantomData }
    }

    /// Serves the version `V` too.
    pub fn version<V>(mut self) -> Self
    where
        V: KubeObject<DynamicType = ()> + CustomResourceExt + TryFrom<K, Error: fmt::Display>,
        K: TryFrom<V, Error: fmt::Display>,
    {
        let (api_version, crd) = (V::api_version(&()).into(), V::crd());
        self.converter.versions.push(Version { api_version, crd, to_hub: step::<V, K>, from_hub: step::<K, V> });
        self
    }

    /// Stores objects in `version`, such as `v1`, and not in the hub's. A release that does so can be rolled back.
    pub fn stored_in(mut self, version: impl Into<String>) -> Self {
        self.converter.stored = version.into();
        self
    }
}

impl<K: KubeObject<DynamicType = ()> + CustomResourceExt> Default for Conversion<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Conversion<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Conversion").field(&self.converter.name()).finish()
    }
}

fn step<A, B>(mut object: Value) -> Result<Value>
where
    A: KubeObject<DynamicType = ()>,
    B: KubeObject<DynamicType = ()> + TryFrom<A, Error: fmt::Display>,
{
    let from: A = decode(&object)?;
    let given = from.meta().clone();
    let to = B::try_from(from).map_err(Error::terminal)?;

    // Only a conversion that has carried the metadata over can mean to remove something from it.
    let mut rest = to.meta().clone();
    let maps = [("labels", rest.labels.take()), ("annotations", rest.annotations.take())];
    let carried = rest == kube::api::ObjectMeta { labels: None, annotations: None, ..given };
    let mut metadata = object["metadata"].take();
    for (field, entries) in maps {
        if carried {
            map_at(&mut metadata, &[]).remove(field);
        }
        for (key, value) in entries.into_iter().flatten() {
            map_at(&mut metadata, &[field]).insert(key, value.into());
        }
    }
    let mut converted = serde_json::to_value(to)?;
    map_at(&mut converted, &[]).insert("metadata".into(), metadata);
    Ok(converted)
}

impl Converter {
    /// That of its CRD.
    pub(super) fn name(&self) -> &str {
        self.versions[0].crd.metadata.name.as_deref().unwrap_or_default()
    }

    /// With every version, and no word yet on how they are converted.
    pub(super) fn crd(&self) -> Result<CustomResourceDefinition, String> {
        let crds = self.versions.iter().map(|version| version.crd.clone()).collect();
        merge_crds(crds, &self.stored).map_err(|error| format!("the versions of {} do not fit: {error}", self.name()))
    }

    fn version(&self, api_version: &str, kind: &Value) -> Option<&Version> {
        self.versions.iter().find(|it| it.api_version == api_version && *kind == it.crd.spec.names.kind)
    }
}

/// The `request` of a `ConversionReview`. It may hold a whole list, so its objects are parsed one at a time.
#[derive(Deserialize)]
pub(super) struct Request {
    pub(super) uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Box<RawValue>>,
}

impl Request {
    pub(super) fn convert(self, converters: &[Converter]) -> Result<Vec<Box<RawValue>>> {
        let convert = |object: Box<RawValue>| {
            Ok(to_raw_value(&convert(converters, serde_json::from_str(object.get())?, &self.desired)?)?)
        };
        self.objects.into_iter().map(convert).collect()
    }
}

fn convert(converters: &[Converter], object: Value, desired: &str) -> Result<Value> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (present, kind) = (text(&object["apiVersion"]), &object["kind"]);
    let what =
        format!("cannot convert {} {} from {present} to {desired}", text(kind), text(&object["metadata"]["name"]));
    let ends = converters.iter().find_map(|it| it.version(&present, kind).zip(it.version(desired, kind)));
    let converted = match ends {
        Some(_) if present == desired => Ok(object),
        Some((from, to)) => (from.to_hub)(object).and_then(to.from_hub),
        None => Err(Error::terminal("this operator does not know both versions")),
    };
    converted.map_err(|error| Error::terminal(format_args!("{what}: {error}")))
}

/// The whole `ConversionReview` that answers the request `uid`.
pub(super) fn answer(uid: String, converted: Result<Vec<Box<RawValue>>>) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Response {
        uid: String,
        result: Value,
        converted_objects: Vec<Box<RawValue>>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Review {
        api_version: &'static str,
        kind: &'static str,
        response: Response,
    }
    let (result, converted_objects) = match converted {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(error) => (json!({"status": "Failure", "message": error.message}), Vec::new()),
    };
    let response = Response { uid, result, converted_objects };
    Review { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }
}
