//! The names that trimtab leaves in a cluster. They are users' stored data, so none may change without a migration.

use sha2::{Digest, Sha256};

/// Annotation on a child: which controller made it, for which primary.
pub(crate) const CLAIM: &str = "trimtab.rs/owner";

/// Annotation on a child that no owner reference can reach: its primary's name. Like a reference, orphaning removes it.
pub(crate) const PRIMARY: &str = "trimtab.rs/primary";

/// Annotation on a child that `apply` did not make: `create` or `once`.
pub(crate) const ORIGIN: &str = "trimtab.rs/origin";

/// Annotation on a child that a workflow made: the name of its step.
pub(crate) const STEP: &str = "trimtab.rs/step";

/// Annotation on a child that the server does not store as sent: a digest of what it rewrote.
pub(crate) const REWRITES: &str = "trimtab.rs/rewrites";

/// The Secret that holds that digest for the Secret with this UID, and its key there.
pub(crate) fn rewrites_secret(uid: &str) -> String {
    format!("trimtab-rewrites-{uid}")
}
pub(crate) const REWRITES_KEY: &str = "digest";

/// A field of metadata that every child is applied with, empty. The server stores no empty value, so no other writer
/// can remove it, and our entry in `managedFields` outlives a replace that removes all else that we set.
pub(crate) const ANCHOR: &str = "generateName";

/// Annotation on a child: the earlier field managers whose fields have been taken over.
pub(crate) const TOOK_OVER: &str = "trimtab.rs/took-over";

/// Annotation that a user puts on a primary: while it is `true`, no pass runs.
pub(crate) const PAUSED: &str = "trimtab.rs/paused";

/// The type and the reason of the condition that a paused primary has.
pub(crate) const PAUSED_CONDITION: &str = "Paused";
pub(crate) const PAUSED_REASON: &str = "PausedByAnnotation";

/// The field manager of Leases and Events, which belong to no controller.
pub(crate) const OWN_MANAGER: &str = "trimtab";

/// How every field manager of a controller begins. The cache keeps the field sets of no others.
pub(crate) const MANAGER_PREFIX: &str = "trimtab/";

/// The field manager that applies a controller's children.
pub(crate) fn child_manager(controller: &str) -> String {
    format!("{MANAGER_PREFIX}{controller}")
}

/// The field manager of all its other writes. Sharing one would let a partial apply erase a child's fields.
pub(crate) fn patch_manager(controller: &str) -> String {
    format!("{MANAGER_PREFIX}{controller}/patch")
}

/// Annotation on a primary: the external resources that this controller may have made for it.
pub(crate) fn external_record(controller: &str) -> String {
    format!("external.trimtab.rs/{controller}")
}

/// What an external resource is made with, and found by.
pub(crate) fn external_token(controller: &str, primary_uid: &str, kind: &str, name: &str) -> String {
    digest(format!("{controller}/{primary_uid}/{}/{kind}/{name}", kind.len()).as_bytes())
}

/// The finalizer that holds a primary while it has children which no owner reference can reach.
pub(crate) fn children_finalizer(controller: &str) -> String {
    format!("trimtab.rs/{controller}")
}

/// Annotation on a primary that has a finalizer: the selectors of the operators that serve it.
pub(crate) fn served_by(controller: &str) -> String {
    format!("selectors.trimtab.rs/{controller}")
}

/// The Lease whose holder may write. Two releases that disagreed on it would both write during a rollout.
pub(crate) fn leader_lease(operator: &str) -> String {
    format!("{operator}-leader")
}

/// A Lease's holder. The number sets a process apart from others on its host, and from its own earlier runs.
pub(crate) fn lease_holder(host: &str, random: u64) -> String {
    format!("{host}_{random:016x}")
}

/// Annotation on that Lease: how far the watches of the leader that last released it had come.
pub(crate) const HANDOVER: &str = "trimtab.rs/handover";

/// The holder of that Lease while sharded replicas hold it together.
pub(crate) const GROUP_HOLDER: &str = "shards";

/// Annotation on that Lease: the replicas, and the shards of each.
pub(crate) const ROSTER: &str = "trimtab.rs/shards";

pub(crate) const HEARTBEAT_PREFIX: &str = "heartbeat.trimtab.rs/";

/// Annotation on that Lease: a number that one replica changes to show that it lives. A host's name may not fit a key.
pub(crate) fn heartbeat(replica: &str) -> String {
    format!("{HEARTBEAT_PREFIX}{}", replica.rsplit('_').next().unwrap_or_default())
}

/// The shard of the primary `namespace/name`. Two releases that disagreed on it would both write during a rollout.
pub(crate) fn shard_of(primary: &str) -> u8 {
    Sha256::digest(primary)[0]
}

/// The Secret in which replicas share the certificates of their webhooks.
#[cfg(feature = "webhooks")]
pub(crate) fn webhook_secret(operator: &str) -> String {
    format!("{operator}-webhook")
}

/// The key in that Secret.
#[cfg(feature = "webhooks")]
pub(crate) const WEBHOOK_CERTIFICATES: &str = "certificates.json";

/// The Service of the admission webhooks, which reaches ready Pods.
#[cfg(feature = "webhooks")]
pub(crate) fn webhook_service(operator: &str) -> String {
    format!("{operator}-webhook")
}

/// The Service of the conversion webhook, which reaches unready Pods too.
#[cfg(feature = "webhooks")]
pub(crate) fn conversion_service(operator: &str) -> String {
    format!("{operator}-conversion")
}

/// Webhook configurations, and roles outside the watched namespaces. Installations that watch different namespaces
/// have those places in common, and need an object each.
pub(crate) fn installation(operator: &str, extent: &crate::scope::Extent) -> String {
    extent.watches().flatten().next().map_or(operator.into(), |first| format!("{operator}.{first}"))
}

/// A digest that is the same in every release: the first 128 bits of SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "webhooks")]
    fn the_names_of_webhooks_never_change() {
        assert_eq!([&webhook_secret("a"), WEBHOOK_CERTIFICATES], ["a-webhook", "certificates.json"]);
        assert_eq!([webhook_service("a"), conversion_service("a")], ["a-webhook", "a-conversion"]);
        let extents = [crate::scope::Extent::All, crate::scope::Extent::Named(["c".into(), "b".into()].into())];
        assert_eq!(extents.map(|extent| installation("a", &extent)), ["a", "a.b"]);
    }

    #[test]
    fn stored_names_never_change() {
        assert_eq!(
            [CLAIM, ORIGIN, REWRITES, TOOK_OVER],
            ["trimtab.rs/owner", "trimtab.rs/origin", "trimtab.rs/rewrites", "trimtab.rs/took-over"]
        );
        assert_eq!(
            [ANCHOR, &rewrites_secret("1234"), REWRITES_KEY],
            ["generateName", "trimtab-rewrites-1234", "digest"]
        );
        assert_eq!(PRIMARY, "trimtab.rs/primary");
        assert_eq!(child_manager("pages"), "trimtab/pages");
        assert_eq!([STEP, &external_record("pages")], ["trimtab.rs/step", "external.trimtab.rs/pages"]);
        assert_eq!(external_token("pages", "uid", "bucket", "logs"), "c798072388ae406bf8438e8a041da6dd");
        assert_eq!(patch_manager("pages"), "trimtab/pages/patch");
        assert_eq!(children_finalizer("pages"), "trimtab.rs/pages");
        assert_eq!([PAUSED, PAUSED_CONDITION, PAUSED_REASON], ["trimtab.rs/paused", "Paused", "PausedByAnnotation"]);
        assert_eq!(served_by("pages"), "selectors.trimtab.rs/pages");
        assert_eq!(OWN_MANAGER, "trimtab");
        assert_eq!(leader_lease("webpage"), "webpage-leader");
        assert_eq!(lease_holder("pod", 255), "pod_00000000000000ff");
        assert_eq!([GROUP_HOLDER, ROSTER], ["shards", "trimtab.rs/shards"]);
        assert_eq!(heartbeat("a_pod_00000000000000ff"), "heartbeat.trimtab.rs/00000000000000ff");
        assert_eq!(shard_of("abc"), 0xba);
        assert_eq!(digest(b"abc"), "ba7816bf8f01cfea414140de5dae2223");
    }

    #[test]
    fn the_manual_lists_every_stored_name() {
        let (source, manual) = (include_str!("format.rs"), include_str!("../../../docs/stored-format.md"));
        let (definitions, _) = source.split_once("#[cfg(test)]").unwrap();
        for name in definitions.split('"').skip(1).step_by(2) {
            let mut fixed_parts = name.split(['{', '}']).step_by(2);
            assert!(fixed_parts.all(|part| manual.contains(part)), "docs/stored-format.md lacks {name}");
        }
    }
}
