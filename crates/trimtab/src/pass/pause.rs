//! The annotation that stops the passes of one primary.

use std::sync::Arc;

use serde_json::Value;

use super::Pass;
use crate::{Result, format, interest::Lens, json::items, object::Object};

pub(super) fn is_paused(primary: &Object) -> bool {
    primary.annotation(format::PAUSED).is_some_and(|value| value == "true")
}

impl Pass {
    /// Whether the primary is paused, which its status will show. `Ready` stays as the last real pass left it.
    pub(super) fn heed_pause(&self, primary: &Arc<Object>) -> Result<bool> {
        if self.plan.narrowed {
            let pause = Lens::Projection(Arc::new(|old, new| is_paused(old) != is_paused(new)));
            self.look(&self.address, pause, Some(primary));
        }
        let paused = is_paused(primary);
        if !self.plan.status.keeps_ready() {
            return Ok(paused);
        }
        // A `Paused` condition with another reason is the reconciler's own.
        let is_ours = |condition: &Value| {
            condition["type"] == format::PAUSED_CONDITION
                && condition.get("reason").is_none_or(|reason| reason == format::PAUSED_REASON)
        };
        if paused {
            let message = format!("no pass runs while the annotation {} is \"true\"", format::PAUSED);
            self.set_condition(format::PAUSED_CONDITION, true, format::PAUSED_REASON, &message);
        } else if items(&primary.status()["conditions"]).iter().any(is_ours) {
            self.edit_status(|status: &mut Value| {
                status["conditions"] = items(&status["conditions"]).iter().filter(|c| !is_ours(c)).cloned().collect();
            })?;
        }
        Ok(paused)
    }
}
