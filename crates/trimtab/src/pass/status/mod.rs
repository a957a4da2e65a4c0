//! The primary's status: written at most once per pass, and only if it changed.

mod draft;
mod shape;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub(super) use self::draft::Draft;
pub(crate) use self::shape::StatusShape;
use super::{Pass, Verb, Verdict, Write};
use crate::{
    Error, Result,
    json::{self, map_at},
};

/// Far below the 32 KiB that the API allows: a status is read by people, and is sent to every watcher.
const MAX_MESSAGE: usize = 2048;

impl Pass {
    /// Edits the status as the type `S`. Fields that `S` does not know stay as they are.
    pub(crate) fn edit_status<S: Serialize + DeserializeOwned + Default>(
        &self,
        edit: impl FnOnce(&mut S),
    ) -> Result<()> {
        let stored = self.state.lock().status.edit().clone();
        let unfit =
            |error| Error::terminal(format_args!("the status cannot be decoded: {error}")).reason("Undecodable");
        let mut typed = if json::is_empty(&stored) {
            S::default()
        } else {
            serde_path_to_error::deserialize(&stored).map_err(unfit)?
        };
        let before = serde_json::to_value(&typed)?;
        edit(&mut typed);
        let after = serde_json::to_value(&typed)?;

        let mut state = self.state.lock();
        // The difference removes what was unset. The whole adds defaults that the stored status does not have yet.
        for patch in json::merge_patch(&before, &after).into_iter().chain([after]) {
            json_patch::merge(state.status.edit(), &patch);
        }
        Ok(())
    }

    pub(crate) fn set_condition(&self, name: &str, holds: bool, reason: &str, message: &str) {
        let mut message = message.to_owned();
        self.redact(&mut message);
        let draft = &mut self.state.lock().status;
        let mut condition = json!({
            "type": name,
            "status": if holds { "True" } else { "False" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(MAX_MESSAGE)],
            "lastTransitionTime": Time(Timestamp::now()),
            "observedGeneration": draft.generation(),
        });
        map_at(&mut condition, &[]).retain(|field, _| !self.plan.status.not_in_conditions.contains(&field.as_str()));
        draft.set_condition(condition);
    }

    /// Adds what the framework keeps for the user, and writes the status.
    pub(super) async fn publish(&self, verdict: &Verdict) -> Result<()> {
        let shape = &self.plan.status;
        let (reason, message) = match (verdict.unready(), verdict) {
            (Some(unready), _) => (&*unready.reason, unready.message.clone()),
            (_, Verdict::Complete { spared, .. }) if spared.is_empty() => ("Reconciled", String::new()),
            (_, Verdict::Complete { spared, .. }) => {
                ("Reconciled", format!("no longer applied, and kept because it can hold data: {}", spared.join(", ")))
            }
            _ => return self.flush_status().await,
        };
        if shape.ready {
            self.set_condition("Ready", verdict.unready().is_none(), reason, &message);
        }
        if shape.keeps_anything() {
            let mut state = self.state.lock();
            let generation = state.status.generation().filter(|_| shape.observed_generation);
            map_at(state.status.edit(), &[]).extend(generation.map(|seen| ("observedGeneration".into(), seen.into())));
        }
        self.flush_status().await
    }

    pub(crate) async fn flush_status(&self) -> Result<()> {
        if !self.state.lock().status.is_edited() {
            return Ok(());
        }
        let mut changes = None;
        self.update_primary(|primary| {
            let draft = &self.state.lock().status;
            let stored = draft.status_of(primary);
            let mut wanted = draft.applied_to(&stored);
            json::merge_patch(&stored, &wanted)?;
            for (field, zero) in &self.plan.status.required {
                map_at(&mut wanted, &[]).entry(field).or_insert_with(|| zero.clone());
            }
            let patch = json::merge_patch(&stored, &wanted)?;
            changes = Some((stored, wanted));
            Some(Write { status: true, ..Write::new(Verb::Merge, json!({ "status": patch })) })
        })
        .await?;
        changes.inspect(|(old, new)| log_changes(old, new));
        Ok(())
    }
}

fn log_changes(old: &Value, new: &Value) {
    for (field, value) in new.as_object().into_iter().flatten().filter(|(field, value)| old[*field] != **value) {
        if field != "conditions" {
            tracing::debug!(target: "trimtab::status", "status.{field} = {value}");
            continue;
        }
        for condition in json::items(value).iter().filter(|condition| !json::items(&old[field]).contains(condition)) {
            let [name, status, reason, message] =
                ["type", "status", "reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
            tracing::info!(target: "trimtab::status", "{}", format!("{name} = {status} ({reason}) {message}").trim_end());
        }
    }
}
