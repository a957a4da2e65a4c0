//! Resources outside Kubernetes.
