//! One primary: why it last woke, what its passes did, and what it waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Subject,
    document::{Block, Cell, Document, Tone, plain},
    history::{MAX_PRIMARIES, Record},
    words::{self, Child, by_health, span_of_time, state},
};
use crate::{
    cache::Cache,
    engine::{Engine, Glimpse},
    object::Key,
    pass::Memory,
};

/// How many primaries of one name are explained, and how long a list may be.
const MAX_MATCHES: usize = 10;
const MAX_ROWS: usize = 100;

/// How much an operator had to say about a name. The most useful sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Finding {
    Served,
    /// It knows the primary, which is another replica's to run.
    Elsewhere,
    Unknown,
}

impl Subject<'_> {
    /// `name` is `namespace/name`, or a name in any namespace.
    pub(crate) fn explain(&self, name: &str) -> Result<(Finding, Document), &'static str> {
        let is_meant = |key: &Key| key.as_str() == name || key.name() == name;
        let mut found: BTreeMap<_, _> =
            self.shared.history.of(is_meant).into_iter().map(|(whose, passes)| (whose, (None, passes))).collect();
        let engine = self.engine()?;
        found.retain(|(_, key), _| engine.has_shard_of(key));
        for primary in engine.glimpses().filter(|primary| is_meant(primary.key)) {
            let whose = (primary.controller, primary.key.clone());
            found.entry(whose).or_default().0 = Some(primary);
        }
        let is_here = !found.is_empty();
        found.extend(engine.elsewhere(is_meant).into_iter().map(|whose| (whose, Default::default())));

        let mut document = Document { operator: self.name.into(), ..Document::default() };
        for ((controller, key), (primary, passes)) in found.iter().take(MAX_MATCHES) {
            let plan = &self.plans[*controller];
            document.blocks.push(Block::Title(format!("{} {key}", plan.primary.kind)));
            let absence = if engine.has_shard_of(key) { "gone" } else { "not run here: ask the holder of its shard" };
            let facts = primary.as_ref().map_or_else(|| vec![("State", plain(absence))], |it| self.facts(&engine, it));
            document.facts([("Controller", plain(&plan.name))].into_iter().chain(self.shard(key)).chain(facts));

            passes.iter().take(1).for_each(|last| self.add_pass(&mut document, engine.cache(), "Last pass", last));
            if let Some(primary) = primary {
                if passes.is_empty() && primary.memory.last.is_some() {
                    document.note(format_args!("Only the {MAX_PRIMARIES} primaries that ran last keep their passes."));
                }
                add_list(&mut document, "Children", self.child_rows(engine.cache(), primary));
                add_list(&mut document, "Depends on", self.interest_rows(&engine, primary));
            }
            passes.iter().skip(1).for_each(|pass| self.add_pass(&mut document, engine.cache(), "Earlier pass", pass));
        }
        match found.len() {
            0 => document.blocks.push(Block::Title(format!("{} has no primary named {name}", self.name))),
            1..=MAX_MATCHES => {}
            all => document.note(format_args!("{MAX_MATCHES} of {all} are shown: ask for namespace/name.")),
        }
        let finding = match () {
            () if found.is_empty() => Finding::Unknown,
            () if self.may_write && is_here => Finding::Served,
            () => Finding::Elsewhere,
        };
        Ok((finding, document))
    }

    fn shard(&self, primary: &Key) -> Option<(&'static str, Cell)> {
        let holder = self.elector?.holder_of(primary)?.unwrap_or_else(|| "nobody".into());
        Some(("Shard", plain(format_args!("{}, held by {holder}", primary.shard()))))
    }

    fn facts(&self, engine: &Engine<Memory>, primary: &Glimpse<'_, Memory>) -> Vec<(&'static str, Cell)> {
        let (tone, word) = state(primary);
        let mut facts = vec![("State", tone.cell(word))];
        if let Some(why) = &primary.memory.unready {
            let name = if tone == Tone::Bad { "Error" } else { "Waits for" };
            facts.push((name, plain(format_args!("{why} ({})", why.reason))));
        }
        if let Some(last) = &primary.memory.last {
            let age = span_of_time(self.shared.history.age(last));
            facts
                .push(("Last woke", plain(format_args!("{age} ago, for {}", self.cause(engine.cache(), &last.cause)))));
        }
        facts.push(("Next pass", plain(self.next_pass(engine.cache(), &primary.position))));
        facts
    }

    fn add_pass(&self, document: &mut Document, cache: &Cache, heading: &str, pass: &Arc<Record>) {
        let Record { summary, took, message, deeds, omitted } = &**pass;
        let (age, cause) = (span_of_time(self.shared.history.age(summary)), self.cause(cache, &summary.cause));
        document.blocks.push(Block::Heading(format!("{heading}: {age} ago, for {cause}")));

        let mut rows: Vec<_> = deeds.iter().map(|deed| self.deed(cache, deed)).collect();
        rows.extend((*omitted > 0).then(|| vec![plain("…"), Tone::Faint.cell(format_args!("{omitted} more"))]));
        let (tone, word) = summary.outcome.words();
        let why = message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        rows.push(vec![plain("ended"), tone.cell(word), Tone::Faint.cell(format_args!("after {took:.1?}{why}"))]);
        document.blocks.push(Block::Table { head: &[], rows });
    }

    fn child_rows(&self, cache: &Cache, primary: &Glimpse<'_, Memory>) -> Vec<Vec<Cell>> {
        let row = |(health, Child(kind, child))| vec![plain(format_args!("{kind} {}", child.key)), Cell(vec![health])];
        by_health(self.children(cache, primary)).into_iter().map(row).collect()
    }

    fn interest_rows(&self, engine: &Engine<Memory>, primary: &Glimpse<'_, Memory>) -> Vec<Vec<Cell>> {
        let (Some(interests), cache) = (engine.interests(primary.id), engine.cache()) else { return Vec::new() };
        let objects = interests.objects().map(|(address, lenses)| [self.object(cache, address), words::lenses(lenses)]);
        let sets = interests.sets().iter().map(|set| words::set(cache, set));
        let mut all: Vec<_> = objects.chain(sets).collect();
        let mut known = BTreeSet::new();
        all.retain(|row| known.insert(row.clone()));
        all.into_iter().map(|[what, how]| vec![plain(what), Tone::Faint.cell(how)]).collect()
    }
}

fn add_list(document: &mut Document, heading: &str, mut rows: Vec<Vec<Cell>>) {
    let more = rows.len().saturating_sub(MAX_ROWS);
    rows.truncate(MAX_ROWS);
    rows.extend((more > 0).then(|| vec![Tone::Faint.cell(format_args!("and {more} more"))]));
    document.table(heading, &[], rows);
}
