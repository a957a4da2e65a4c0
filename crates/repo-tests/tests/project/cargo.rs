//! Running cargo from a test, so that it finds this workspace's dependencies already built.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub(crate) fn cargo(folder: &Path, args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // These describe the running test. Build scripts that watch them would run again.
    let is_about_us = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_about_us) {
        cargo.env_remove(name);
    }
    cargo.args(args.split(' ')).current_dir(folder).env_remove("OUT_DIR");
    cargo
}

/// Its standard output.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    eprint!("{stderr}");
    assert!(output.status.success(), "{command:?} failed\n{stdout}");
    stdout
}

/// The end of the workspace's manifest.
pub(crate) fn profiles() -> String {
    let manifest = fs::read_to_string(root().join("Cargo.toml")).unwrap();
    manifest[manifest.find("\n[profile").unwrap()..].to_owned()
}

#[derive(Deserialize)]
pub(crate) struct Workspace {
    #[serde(rename = "target_directory")]
    pub(crate) target: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    req: String,
    path: Option<PathBuf>,
    kind: Option<String>,
    features: Vec<String>,
    uses_default_features: bool,
}

impl Workspace {
    pub(crate) fn read() -> Self {
        serde_json::from_str(&run(&mut cargo(root(), "metadata --no-deps --format-version 1"))).unwrap()
    }

    /// Writes an empty crate that asks for all that the members here do. A dependency's build is reused only under the
    /// same features, and a project in one workspace with that crate gets these.
    pub(crate) fn write_features_crate(&self, folder: &Path) {
        let mut wanted = BTreeMap::<_, (&str, BTreeSet<&str>, bool)>::new();
        for Dependency { name, req, path, kind, features, uses_default_features } in
            self.packages.iter().flat_map(|it| &it.dependencies)
        {
            if kind.as_deref() != Some("build") && (path.is_none() || crate::CRATES.contains(&name.as_str())) {
                let entry = wanted.entry(name).or_insert((req, BTreeSet::new(), false));
                entry.1.extend(features.iter().map(String::as_str));
                entry.2 |= uses_default_features;
            }
        }
        let mut manifest = "[package]\nname = 'features'\nedition = '2024'\n[dependencies]\n".to_owned();
        for (name, (version, features, default)) in wanted {
            let features = Vec::from_iter(features);
            manifest += &format!(
                "{name} = {{ version = '{version}', features = {features:?}, default-features = {default} }}\n"
            );
        }
        fs::create_dir_all(folder.join("src")).unwrap();
        fs::write(folder.join("Cargo.toml"), manifest).unwrap();
        fs::write(folder.join("src/lib.rs"), "").unwrap();
    }
}
