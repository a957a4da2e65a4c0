//! Reading and applying YAML files, for `dev` and the test kit.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::{DynamicObject, GroupVersionKind, Request},
    discovery::{Scope, pinned_kind},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;
use trimtab_cluster::install_crd;

use crate::{Error, Result, api::safe_as_yaml, cli::failed, json};

/// One object, and the file that it came from.
#[derive(Debug, PartialEq)]
pub(crate) struct Manifest {
    file: PathBuf,
    kind: GroupVersionKind,
    object: DynamicObject,
}

impl Manifest {
    /// The error is the end of a sentence about the document.
    pub(crate) fn of(file: &Path, document: &Value) -> Result<Self, String> {
        let mut object: DynamicObject = serde_path_to_error::deserialize(document)
            .map_err(|error| format!("is not a Kubernetes object: {error}"))?;
        let types = object.types.as_ref().ok_or("has no apiVersion and kind")?;
        let kind = GroupVersionKind::try_from(types).map_err(|error| format!("has a bad apiVersion: {error}"))?;
        object.metadata.name.as_ref().ok_or("has no metadata.name")?;
        // The output of `kubectl get` carries these, and they mean nothing in another cluster.
        (object.metadata.uid, object.metadata.resource_version, object.metadata.managed_fields) = (None, None, None);
        Ok(Self { file: file.to_owned(), kind, object })
    }

    /// `namespace` is for an object that needs one and names none.
    pub(crate) async fn apply(&self, client: &Client, namespace: &str) -> Result<()> {
        let what = format!("{}: cannot apply {} {}", self.file.display(), self.kind.kind, self.object.name_any());
        self.send(client, namespace).await.map_err(|error| Error::terminal(format_args!("{what}: {error}")))
    }

    async fn send(&self, client: &Client, namespace: &str) -> Result<()> {
        let Self { kind, object, .. } = self;
        if kind.kind == "CustomResourceDefinition" {
            return Ok(install_crd(client, &object.clone().try_parse()?).await?);
        }
        let unknown = failed(format!("the cluster does not serve that kind in {}", kind.api_version()));
        let (resource, capabilities) = pinned_kind(client, kind).await.map_err(unknown)?;
        let namespace = object.metadata.namespace.as_deref().unwrap_or(namespace);
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => Api::all_with(client.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        match apply_as_kubectl(api, object).await {
            Err(kube::Error::Api(status)) => Err(Error::terminal(status.message)),
            other => Ok(other.map(drop)?),
        }
    }
}

/// Under kubectl's own manager, a later `kubectl apply` of the same file can remove fields too.
pub(crate) async fn apply_as_kubectl<K: Resource + Serialize + DeserializeOwned>(
    api: Api<K>,
    object: &K,
) -> kube::Result<K> {
    let params = PatchParams::apply("kubectl").force().validation_strict();
    let request = Request::new(api.resource_url()).patch(&object.name_any(), &params, &Patch::Apply(object));
    let request = request.map_err(kube::Error::BuildRequest)?;
    api.into_client().request(request.map(|json| safe_as_yaml(json.into()).into())).await
}

/// Every object in these files and folders, with those first that others may need.
pub(crate) fn load(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files_in(path).map_err(failed(path.display()))? {
            let in_file = |error| Error::terminal(format_args!("{}: {error}", file.display()));
            read(&file, &mut manifests).map_err(in_file)?;
        }
    }
    manifests.sort_by_key(|manifest| !matches!(&*manifest.kind.kind, "Namespace" | "CustomResourceDefinition"));
    Ok(manifests)
}

fn files_in(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        // Editors and archivers leave hidden files with the same ending.
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let ends_in = |ending| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending));
        !hidden && ["yaml", "yml", "json"].into_iter().any(ends_in)
    });
    files.sort();
    Ok(files)
}

fn read(file: &Path, manifests: &mut Vec<Manifest>) -> Result<()> {
    for (number, document) in (1..).zip(serde_saphyr::read::<_, Value>(&mut File::open(file)?)) {
        let document = document.map_err(|error| match error.without_snippet() {
            serde_saphyr::Error::IOError { cause } => Error::terminal(cause),
            other => Error::terminal(other.render_with_formatter(&UserMessageFormatter)),
        })?;
        flatten(file, &document, manifests).map_err(|why| Error::terminal(format_args!("document {number} {why}")))?;
    }
    Ok(())
}

fn flatten(file: &Path, document: &Value, manifests: &mut Vec<Manifest>) -> Result<(), String> {
    if document.is_null() {
        return Ok(());
    }
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.get("items").is_some() {
        return json::items(&document["items"]).iter().try_for_each(|item| flatten(file, item, manifests));
    }
    manifests.push(Manifest::of(file, document)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    caf\u{e9}\n    two\n";
    const B: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Result<Vec<DynamicObject>, String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("page.yaml"), bytes).unwrap();
        fs::write(folder.path().join("._page.yaml"), [0, 5, 22, 7]).unwrap();
        let manifests = load(&[folder.path().to_owned()]).map_err(|error| error.to_string())?;
        Ok(manifests.into_iter().map(|manifest| manifest.object).collect())
    }

    #[test]
    fn yaml_as_people_save_it_gives_the_same_objects() {
        let clean = format!("{A}---\n{B}");
        let expected = objects(&clean).unwrap();
        assert_eq!((expected.len(), &expected[0].data["data"]["text"]), (2, &Value::from("caf\u{e9}\ntwo\n")));

        let list = format!("kind: List\nitems:\n- {}\n- {B}", A.trim_end().replace('\n', "\n  "));
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            clean.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{clean}").into_bytes(),
            format!("---\n---\n# nothing\n---\n{A}---\n\n---\n{B}---\n").into_bytes(),
            list.into_bytes(),
            utf16,
        ];
        for variant in variants {
            assert_eq!(objects(&variant).as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn a_bad_file_gives_one_line_that_names_the_place() {
        for (text, place) in [
            (format!("{A}---\nkind: [unclosed\n"), "line 10"),
            (format!("{A}---\nmetadata: {{name: b}}\n"), "document 2 has no apiVersion and kind"),
            ("apiVersion: v1\nkind: Secret\n".into(), "document 1 has no metadata.name"),
            ("just words".into(), "document 1 is not a Kubernetes object"),
        ] {
            let error = objects(text).unwrap_err();
            assert!(error.contains("page.yaml: ") && error.contains(place) && !error.contains('\n'), "{error}");
        }
        let (latin_1, repeated) = (objects(b"a: caf\xe9\n").unwrap_err(), objects("a: 1\na: 2\n").unwrap_err());
        assert!(latin_1.contains("UTF-8"), "{latin_1}");
        assert!(repeated.contains("line 2") && !repeated.contains("Options"), "{repeated}");
    }
}
