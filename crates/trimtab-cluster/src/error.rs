use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The message is one line and includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `KUBEBUILDER_ASSETS` is set, and lacks a program that is needed.
    #[error("{} does not exist: add it, or unset KUBEBUILDER_ASSETS to have it downloaded", path.display())]
    MissingBinary {
        /// Where the program was expected.
        path: PathBuf,
    },

    /// There is nothing to download for this operating system and processor.
    #[error(
        "no control plane is pinned for {platform}: set KUBEBUILDER_ASSETS to a directory that holds etcd, \
         kube-apiserver and, for the controllers, kube-controller-manager"
    )]
    UnsupportedPlatform {
        /// The operating system and processor, such as `macos-aarch64`.
        platform: String,
    },

    /// A package could not be fetched or unpacked, or had the wrong checksum.
    #[error("cannot download {url}: {reason} (set KUBEBUILDER_ASSETS to use programs that are already installed)")]
    Download {
        /// The package's address.
        url: String,
        /// What went wrong.
        reason: String,
    },

    /// A component of the control plane ended by itself.
    #[error("{component} ended with {status}: {log_tail}")]
    Exited {
        /// The program's name.
        component: &'static str,
        /// How it ended.
        status: ExitStatus,
        /// The last lines that it logged.
        log_tail: String,
    },

    /// A component or a custom resource did not start to serve in time.
    #[error("{what} was not ready after {waited:?}: {detail}")]
    NotReady {
        /// What was waited for.
        what: String,
        /// For how long.
        waited: Duration,
        /// The last lines that it logged, or its last answer.
        detail: String,
    },

    /// The cluster's keys could not be generated.
    #[error("cannot generate the cluster's credentials: {0}")]
    Credentials(String),

    /// A file, socket or process operation failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was attempted.
        action: String,
        /// The operating system's answer.
        cause: io::Error,
    },

    /// A client could not be built, or the API server refused a request.
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

/// Names the action behind an I/O error.
pub(crate) trait During<T> {
    /// `action` completes the sentence "cannot ...".
    fn during(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
