//! Remembering what the server makes of a desired object.
//!
//! Where it stores our fields as sent, comparing them is exact. Where it rewrites them (a quantity, a default, a
//! webhook), the differences that remain right after an apply are its own doing. Their digest is stored, and the same
//! differences are from then on no reason to write, after a restart too.
//!
//! The digest goes in an annotation, unless it covers a Secret's data: anyone who sees metadata could then test
//! guesses. That one goes in the data of a second Secret, which the first owns.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{
    Child,
    fields::{self, Difference},
};
use crate::{
    Result, format,
    kind::Address,
    object::{Key, Object, View},
    pass::{Pass, Verb, Write},
};

impl Pass {
    /// How `live` is not as asked, or nothing if an apply is known to leave it so.
    pub(super) async fn unexplained_differences(&self, child: &Child<'_>, live: &Object) -> Result<Vec<Difference>> {
        let mut differences = self.differences(child, live);
        if self.are_known_rewrites(child, live, &differences).await? {
            return Ok(Vec::new());
        }
        if differences.iter().any(Difference::is_filled) {
            let digest = fields::digest(&differences);
            self.drop_filled_by_others(&child.address, &mut differences).await;
            if self.are_known_rewrites(child, live, &differences).await? {
                // So that the other managers' fields are not fetched on every pass.
                self.with_memo(&child.address, |memo| memo.rewrites = Some(digest));
                return Ok(Vec::new());
            }
        }
        Ok(differences)
    }

    /// Whether `differences` are just what the server is known to make of this desired object.
    async fn are_known_rewrites(&self, child: &Child<'_>, live: &Object, differences: &[Difference]) -> Result<bool> {
        if differences.is_empty() {
            return Ok(true);
        }
        let digest = LazyLock::new(|| fields::digest(differences));
        let is_their_digest = |known: Option<String>| known.is_some_and(|known| known == *digest);
        if is_their_digest(self.memo_of(&child.address, |memo| memo.rewrites.clone())) {
            return Ok(true);
        }
        if !are_secret(child, differences) {
            return Ok(is_their_digest(live.annotation(format::REWRITES)));
        }
        let record = self.shared.stored(&record_of(child, live)).await?;
        let encoded = BASE64_STANDARD.encode(&*digest);
        Ok(record.is_some_and(|record| View::new(child.kind, &record).json()["data"][format::REWRITES_KEY] == encoded))
    }

    /// Records how `stored`, the answer to an apply, differs from what was asked. Returns `false` if that took a write
    /// to the child, which must then be looked at again.
    ///
    /// A webhook may rewrite anew on that very write. The caller ends such a chase by withholding `may_annotate`.
    pub(super) async fn record_rewrites(
        &self,
        child: &Child<'_>,
        stored: &Arc<Object>,
        may_annotate: bool,
    ) -> Result<bool> {
        self.memo_of(&child.address, |memo| memo.rewrites.take());
        let rewrites = self.unexplained_differences(child, stored).await?;
        if rewrites.is_empty() {
            return Ok(true);
        }
        let digest = fields::digest(&rewrites);
        if are_secret(child, &rewrites) {
            // The child is as it should be, and a lost record costs only one apply after a restart.
            if let Err(error) = self.store_secretly(child, stored, &digest).await {
                tracing::warn!("{error}");
            }
        } else if may_annotate {
            let record = json!({"metadata": {"annotations": {format::REWRITES: digest}}});
            self.send(&child.address, Some(stored), Write::new(Verb::Annotate, record)).await?;
            return Ok(false);
        }
        self.with_memo(&child.address, |memo| memo.rewrites = Some(digest));
        Ok(true)
    }

    async fn store_secretly(&self, child: &Child<'_>, secret: &Object, digest: &str) -> Result<()> {
        let address = record_of(child, secret);
        let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": secret.key.name(), "uid": &*secret.uid});
        let record = json!({
            "metadata": {"ownerReferences": [owner]},
            "data": {format::REWRITES_KEY: BASE64_STANDARD.encode(digest)},
        });
        let write = Write::new(Verb::Apply(self.plan.patch_manager.clone()), record);
        self.send(&address, self.shared.stored(&address).await?.as_ref(), write).await.map(drop)
    }
}

fn are_secret(child: &Child<'_>, differences: &[Difference]) -> bool {
    child.kind.is_secret() && differences.iter().any(|difference| difference.path.starts_with(".data"))
}

fn record_of(child: &Child<'_>, secret: &Object) -> Address {
    Address { kind: child.address.kind, key: Key::new(secret.key.namespace(), &format::rewrites_secret(&secret.uid)) }
}
