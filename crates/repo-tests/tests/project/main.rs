//! A user's project, made from the template outside this checkout.

#![allow(clippy::unwrap_used)]

mod cargo;
mod template;

use std::{fs, path::Path, process::Command};

use self::cargo::{Workspace, cargo, root, run};

const CRATES: [&str; 2] = ["trimtab", "trimtab-cluster"];

/// The project asks for a version, as it will once there is a release, and the packages stand in for crates.io.
#[test]
fn the_template_passes_its_tests_against_the_packaged_crates() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), Workspace::read());
    let (folder, version) = (folder.path(), env!("CARGO_PKG_VERSION"));
    let mut package = cargo(root(), "package --no-verify --allow-dirty --exclude-lockfile --offline");
    run(package.args(CRATES.map(|name| format!("--package={name}"))).arg("--target-dir").arg(folder));

    let unpacked = CRATES.map(|name| format!("{name}-{version}"));
    let mut manifest =
        format!("[workspace]\nresolver = '3'\nmembers = ['greeter', 'features']\nexclude = {unpacked:?}\n");
    for name in CRATES {
        // With the archive's own times, cargo would take the sources for those that it built last time.
        run(Command::new("tar").args(["-xzmf", &format!("package/{name}-{version}.crate")]).current_dir(folder));
        manifest += &format!("[patch.crates-io.{name}]\npath = '{name}-{version}'\n");
    }
    fs::write(folder.join("Cargo.toml"), manifest + &cargo::profiles()).unwrap();
    fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    ours.write_features_crate(&folder.join("features"));

    template::generate(&folder.join("greeter"), "URL");
    let project = folder.join("greeter/Cargo.toml");
    let by_version = fs::read_to_string(&project).unwrap().replace("git = \"URL\"", &format!("version = '{version}'"));
    fs::write(project, by_version).unwrap();

    run(&mut cargo(folder, "fmt --package greeter --check"));
    let output = run(cargo(folder, "test --workspace --bin greeter --offline --target-dir").arg(&ours.target));
    assert!(output.contains("2 passed"), "{output}");
}

#[test]
fn the_crates_resolve_as_a_git_dependency() {
    let folder = tempfile::tempdir().unwrap();
    let url = project_on_git(folder.path(), "resolved.git");
    // Not `--offline`, which forbids even a local clone. The lockfile has settled all other versions.
    let tree = run(&mut cargo(&folder.path().join("greeter"), "tree --prefix none"));
    for name in CRATES {
        assert!(tree.contains(&format!("{name} v{} ({url}#", env!("CARGO_PKG_VERSION"))), "{tree}");
    }
    let production = run(&mut cargo(&folder.path().join("greeter"), "tree --no-default-features --edges normal"));
    assert!(production.contains("trimtab") && !production.contains("trimtab-cluster"), "{production}");
}

/// The only test in which the project has no features but those that it asks for.
#[test]
#[ignore = "builds every dependency again"]
fn the_template_passes_its_tests_alone_with_the_crates_from_git() {
    let folder = tempfile::tempdir().unwrap();
    project_on_git(folder.path(), "built.git");
    for step in ["test", "check --no-default-features"] {
        run(&mut cargo(&folder.path().join("greeter"), step));
    }
}

/// Commits the working tree to a repository of that name, and generates a project that depends on it. Returns the URL.
fn project_on_git(folder: &Path, repository: &str) -> String {
    // Cargo keeps a clone for each URL, so it stays the same from run to run.
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join(repository);
    for step in
        ["init", "add --all", "-c user.name=test -c user.email=test@example.com commit --allow-empty --message=test"]
    {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        run(git.args(step.split(' ')).env("GIT_DIR", &repository).env("GIT_WORK_TREE", root()).current_dir(root()));
    }
    let url = format!("file://{}", repository.display());
    template::generate(&folder.join("greeter"), &url);
    fs::copy(root().join("Cargo.lock"), folder.join("greeter/Cargo.lock")).unwrap();
    url
}
