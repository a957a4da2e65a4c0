//! Counts the subject's writes in the API server's audit log.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    io::{BufRead, BufReader},
};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

/// The driver and the subjects are one user, and are told apart by this.
pub(crate) const DRIVER_AGENT: &str = "bench-driver";

pub(crate) struct Audit {
    dir: TempDir,
    log: RefCell<BufReader<File>>,
    /// The server may be in the middle of a line.
    line: RefCell<String>,
    writes: Cell<u64>,
}

impl Audit {
    pub(crate) fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("trimtab-bench-").tempdir()?;
        let verbs = ["create", "update", "patch", "delete", "deletecollection"];
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                // Heartbeats never end, so a subject whose heartbeats counted would never be quiet.
                {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
                // Asking what one may do is a POST, but stores nothing.
                {"level": "None", "resources": [{"group": "authorization.k8s.io"}]},
                {"level": "Metadata", "users": ["admin"], "verbs": verbs},
            ],
        });
        fs::write(dir.path().join("policy"), policy.to_string())?;
        fs::write(dir.path().join("log"), "")?;
        let log = BufReader::new(File::open(dir.path().join("log"))?).into();
        Ok(Self { dir, log, line: RefCell::default(), writes: Cell::new(0) })
    }

    pub(crate) fn api_server_args(&self) -> [String; 3] {
        [
            format!("--audit-policy-file={}", self.dir.path().join("policy").display()),
            format!("--audit-log-path={}", self.dir.path().join("log").display()),
            // In megabytes. The log must not be rotated under the reader.
            "--audit-log-maxsize=1000000".into(),
        ]
    }

    /// All write requests so far, whether they were refused, changed nothing or succeeded.
    pub(crate) fn writes(&self) -> Result<u64> {
        let (mut log, mut line) = (self.log.borrow_mut(), self.line.borrow_mut());
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            self.writes.update(|writes| writes + u64::from(!line.contains(DRIVER_AGENT)));
            line.clear();
        }
        Ok(self.writes.get())
    }
}
