//! How each subject is built and started.

use std::{
    env, fmt, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Subject {
    Trimtab,
    KubeRuntime,
    KubeRuntimeTuned,
    ControllerRuntime,
    Josdk,
}

impl Subject {
    pub(crate) fn missing_tool(self) -> Option<&'static str> {
        let tools: &[_] = match self {
            Self::Trimtab | Self::KubeRuntime | Self::KubeRuntimeTuned => &["cargo"],
            Self::ControllerRuntime => &["go"],
            Self::Josdk => &["mvn", "java"],
        };
        let path = env::var_os("PATH").unwrap_or_default();
        tools.iter().copied().find(|tool| !env::split_paths(&path).any(|dir| dir.join(tool).is_file()))
    }

    pub(crate) fn build(self) -> Result<()> {
        eprintln!("{self}: building");
        let (dir, name) = (self.dir(), format!("bench-{self}"));
        match self {
            Self::Trimtab => build_beside_driver(&name),
            Self::KubeRuntime | Self::KubeRuntimeTuned => {
                build(cargo_build().args(["--bin", &name, "--target-dir", "target"]).current_dir(dir))
            }
            Self::ControllerRuntime => {
                build(Command::new("go").args(["build", "-o"]).arg(dir.join("target").join(name)).current_dir(dir))
            }
            Self::Josdk => build(Command::new("mvn").args(["--batch-mode", "--quiet", "compile"]).current_dir(dir)),
        }
    }

    /// The file that holds the reconcilers of a subject that is written in Rust.
    pub(crate) fn rust_source(self) -> Option<PathBuf> {
        let file = match self {
            Self::Trimtab => "main.rs",
            Self::KubeRuntime => "src/taught.rs",
            Self::KubeRuntimeTuned => "src/tuned.rs",
            Self::ControllerRuntime | Self::Josdk => return None,
        };
        Some(self.dir().join(file))
    }

    pub(crate) fn command(self) -> Result<Command> {
        let target = self.dir().join("target");
        let name = format!("bench-{self}");
        Ok(match self {
            Self::Trimtab => {
                let mut command = Command::new(drivers_target()?.join("release").join(name));
                command.args(["run", "--health-probe-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"]);
                command
            }
            Self::KubeRuntime | Self::KubeRuntimeTuned => Command::new(target.join("release").join(name)),
            Self::ControllerRuntime => Command::new(target.join(name)),
            Self::Josdk => {
                let mut command = Command::new("java");
                // As in a Pod of an operator's usual size: by default the first heap would follow this machine's
                // memory. It has no limit, so that it never runs short.
                command.args(["-XX:+UseSerialGC", "-Xms64m", "-cp", "classes:dependency/*", "bench.Main"]);
                command.current_dir(target);
                command
            }
        })
    }

    fn dir(self) -> PathBuf {
        let project = if self == Self::KubeRuntimeTuned { Self::KubeRuntime } else { self };
        Path::new(env!("CARGO_MANIFEST_DIR")).join("subjects").join(project.to_string())
    }
}

/// The program that times trimtab's features.
pub(crate) fn width_command(builds: bool) -> Result<Command> {
    if builds {
        build_beside_driver("bench-width")?;
    }
    Ok(Command::new(drivers_target()?.join("release/bench-width")))
}

fn build_beside_driver(package: &str) -> Result<()> {
    let mut command = cargo_build();
    command.args(["--package", package, "--target-dir"]).arg(drivers_target()?);
    build(command.current_dir(env!("CARGO_MANIFEST_DIR")))
}

fn cargo_build() -> Command {
    let mut command = Command::new("cargo");
    command.args(["build", "--release", "--locked"]);
    // `cargo run` sets these for the driver, and build scripts that watch them would all run again.
    let is_cargos = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_cargos)) {
        command.env_remove(name);
    }
    command
}

fn build(command: &mut Command) -> Result<()> {
    let tool = command.get_program().display().to_string();
    let status = command.stdout(io::stderr()).status().with_context(|| format!("cannot run {tool}"))?;
    ensure!(status.success(), "{tool} has failed");
    Ok(())
}

fn drivers_target() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("the driver is not in a target directory")?.to_owned())
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
