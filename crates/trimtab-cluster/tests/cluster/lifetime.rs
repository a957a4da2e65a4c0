//! Whatever ends a cluster's owner, nothing is left. The owner is this binary, run again with its own `TMPDIR`.

#![cfg(target_os = "linux")]

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use trimtab_cluster::Cluster;

use crate::support::eventually;

const MODE: &str = "TRIMTAB_TEST_OWNER";

#[test]
#[ignore = "the child process of the other tests in this module"]
fn owner() {
    let Ok(mode) = env::var(MODE) else { return };
    let cluster = Cluster::builder().controllers(mode == "drop").start().unwrap_or_else(|error| panic!("{error}"));
    let frozen = (mode == "frozen").then(|| cluster.freeze_etcd().unwrap());
    println!("\nstarted");
    io::stdin().read_line(&mut String::new()).unwrap();

    drop(frozen);
    drop(cluster);
    let tmp = env::temp_dir();
    assert_eq!((processes(&tmp), files(&tmp)), (vec![], 0), "a drop must have finished when it returns");
}

fn owner_command(mode: &str, tmp: &TempDir) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "lifetime::owner", "--ignored", "--nocapture"]).env(MODE, mode).env("TMPDIR", tmp.path());
    command
}

fn start_owner(mode: &str, tmp: &TempDir) -> Child {
    let mut command = owner_command(mode, tmp);
    let mut owner = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(owner.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "started"));
    let running = processes(tmp.path());
    for program in ["etcd", "kube-apiserver", "sh"] {
        assert!(running.iter().any(|name| name == program), "{program} is not among {running:?}");
    }
    owner
}

/// The names of the processes whose command line mentions `dir`.
fn processes(dir: &Path) -> Vec<String> {
    let name = |process: &Path| {
        let command_line = fs::read_to_string(process.join("cmdline")).ok()?;
        let name = fs::read_to_string(process.join("comm")).ok()?;
        command_line.contains(dir.to_str()?).then(|| name.trim().to_owned())
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| name(&entry.path())).collect()
}

fn files(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

async fn nothing_outlives(signal: Signal, mode: &str) {
    let tmp = TempDir::new().unwrap();
    let mut owner = start_owner(mode, &tmp);
    // To the whole group, as a terminal or a test runner sends it.
    kill_process_group(Pid::from_child(&owner), signal).unwrap();
    owner.wait().unwrap();
    eventually(async || processes(tmp.path()).is_empty() && files(tmp.path()) == 0).await;
}

#[test]
fn nothing_outlives_a_drop() {
    let tmp = TempDir::new().unwrap();
    let mut owner = start_owner("drop", &tmp);
    writeln!(owner.stdin.as_mut().unwrap()).unwrap();
    assert!(owner.wait().unwrap().success());
}

#[tokio::test]
async fn nothing_outlives_ctrl_c() {
    nothing_outlives(Signal::INT, "plain").await;
}

#[tokio::test]
async fn nothing_outlives_sigkill_even_with_etcd_frozen() {
    nothing_outlives(Signal::KILL, "frozen").await;
}

#[test]
fn a_binary_missing_from_the_assets_is_named() {
    let tmp = TempDir::new().unwrap();
    let output = owner_command("plain", &tmp).env("KUBEBUILDER_ASSETS", tmp.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(&format!("{}/etcd does not exist", tmp.path().display())), "{stderr}");
}
