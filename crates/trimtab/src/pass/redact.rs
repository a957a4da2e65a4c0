//! Keeping the values of Secrets out of what a pass says.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;

use super::Pass;
use crate::{kind::Kind, object::View};

/// Shorter values turn up in any text by chance, and hiding them there would give them away.
const SHORTEST: usize = 6;
const MASK: &str = "[redacted]";

impl Pass {
    /// Masks the values of the Secrets that this pass has been shown, as they were then. Other Secrets are left out, or
    /// else whoever can put words into a message could test guesses at them.
    pub(crate) fn redact(&self, text: &mut String) {
        if !self.plan.handles_secrets() {
            return;
        }
        let mut objects = self.shared.engine().shown(self.id, Kind::is_secret);
        // The engine may have only the primary's head, or nothing once it has gone.
        objects.extend(self.plan.primary.kind.is_secret().then(|| self.primary()));
        let kind = Kind::of::<Secret>();
        let mut spellings = Vec::new();
        for object in &objects {
            let view = View::new(&kind, object);
            let values = view.json()["data"].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
            spellings.extend(values.flat_map(spellings_of));
        }
        // One value may be a part of another.
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        for spelling in spellings {
            *text = text.replace(&spelling, MASK);
        }
    }
}

/// A value as it is stored, and as `Display` and `Debug` print it.
pub(crate) fn spellings_of(stored: &str) -> Vec<String> {
    let bytes = BASE64_STANDARD.decode(stored).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim();
    if text.len() < SHORTEST {
        return Vec::new();
    }
    let on_one_line = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let quoted = format!("{text:?}");
    vec![stored.into(), text.into(), on_one_line, quoted[1..quoted.len() - 1].into(), format!("{bytes:?}")]
}
