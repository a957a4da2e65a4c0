//! The operator as a whole: its watches, its queues and its primaries.

use super::{
    Subject,
    document::{Block, Cell, Document, Span, Tone, plain},
    words::{Child, by_health, span_of_time, state},
};
use crate::{
    engine::{Engine, Glimpse, Position},
    object::Key,
    pass::Memory,
};

const MAX_ROWS: usize = 200;
const MAX_CHILDREN: usize = 8;
const MAX_MESSAGE: usize = 200;

impl Subject<'_> {
    /// Lists only the primaries that have `search` in their namespace or name.
    pub(crate) fn overview(&self, search: &str) -> Result<Document, &'static str> {
        let mut document = Document { operator: self.name.into(), search: search.into(), blocks: Vec::new() };
        document.blocks.push(Block::Title(format!("Operator {}", self.name)));
        let probe = match &self.readiness {
            Ok(()) => Tone::Good.cell("ready"),
            Err(problems) => Cell(problems.lines().map(|problem| Tone::Bad.span(problem)).collect()),
        };
        let role = match self.engine()?.shards_accepted() {
            _ if !self.may_write => "stands by".into(),
            Some(shards) => format!("runs the primaries of {shards} shards"),
            None => "runs every primary".into(),
        };
        document.facts([
            ("State", probe),
            ("Replica", plain(role)),
            ("Up for", plain(span_of_time(self.shared.history.uptime()))),
        ]);

        let watchers = self.shared.watches.all();
        let engine = self.engine()?;
        let counts: Vec<_> = watchers.iter().map(|it| engine.cache().store(it.id).objects(None).count()).collect();
        let queues = self.queues(&engine);
        let (primaries, matches) = self.primaries(&engine, search);
        drop(engine);

        let watches = watchers.iter().zip(counts).map(|(watcher, count)| {
            let state = watcher.trouble().map_or_else(|| Tone::Good.cell("synced"), |trouble| Tone::Bad.cell(trouble));
            vec![plain(watcher), state, plain(count), plain(format!("{} ago", span_of_time(watcher.staleness())))]
        });
        document.table("Watches", &["Watch", "State", "Objects", "Verified"], watches.collect());
        document.table("Queues", &["Controller", "Kind", "Primaries", "Running", "In line", "On a timer"], queues);

        let row = |(mut cells, key, children, why): Row| {
            cells.extend([children_cell(&key, children), why]);
            cells
        };
        let head = &["Primary", "Controller", "State", "Last pass", "Children", "Why"];
        document.table("Primaries", head, primaries.into_iter().map(row).collect());
        match matches {
            0 => document.blocks.extend([Block::Heading("Primaries".into()), Block::Note("None found.".into())]),
            1..=MAX_ROWS => {}
            _ => document.note(format_args!("{MAX_ROWS} of {matches} are shown, those in trouble first.")),
        }
        Ok(document)
    }

    fn queues(&self, engine: &Engine<Memory>) -> Vec<Vec<Cell>> {
        let mut counts = vec![[0_usize; 4]; self.plans.len()];
        for primary in engine.glimpses() {
            let [all, running, in_line, timed] = &mut counts[primary.controller];
            *all += 1;
            match primary.position {
                Position::Running => *running += 1,
                Position::InLine(_) | Position::Parked => *in_line += 1,
                Position::Timed(..) => *timed += 1,
                Position::AtRest => {}
            }
        }
        let row = |(controller, [all, running, in_line, timed]): (usize, [usize; 4])| {
            let (plan, workers) = (&self.plans[controller], engine.load(controller).workers);
            let running = plain(format_args!("{running} of {workers}"));
            vec![plain(&plan.name), plain(&plan.primary.kind), plain(all), running, plain(in_line), plain(timed)]
        };
        counts.into_iter().enumerate().map(row).collect()
    }

    /// The rows, and how many primaries match.
    fn primaries(&self, engine: &Engine<Memory>, search: &str) -> (Vec<Row>, usize) {
        let mut found: Vec<_> = engine.glimpses().filter(|primary| primary.key.as_str().contains(search)).collect();
        let (matches, order) = (found.len(), |it: &Glimpse<'_, Memory>| (state(it).0, it.key.clone(), it.controller));
        if matches > MAX_ROWS {
            found.select_nth_unstable_by_key(MAX_ROWS, order);
            found.truncate(MAX_ROWS);
        }
        found.sort_by_key(order);

        let row = |primary: &Glimpse<'_, Memory>| {
            let (tone, word) = state(primary);
            let why = primary.memory.unready.as_ref().map_or("", |why| &why.message);
            let (shown, rest) = why.split_at(why.floor_char_boundary(MAX_MESSAGE));
            let why = plain(format_args!("{shown}{}", if rest.is_empty() { "" } else { "…" }));
            let last = primary.memory.last.as_ref().map(|last| self.shared.history.age(last));
            let last = last.map(|age| plain(format_args!("{} ago", span_of_time(age)))).unwrap_or_default();
            let cells =
                vec![Tone::Link.cell(primary.key), plain(&self.plans[primary.controller].name), tone.cell(word), last];
            (cells, primary.key.clone(), self.children(engine.cache(), primary), why)
        };
        (found.iter().map(row).collect(), matches)
    }
}

/// Its cells, around what that of the children is made from.
type Row = (Vec<Cell>, Key, Vec<Child>, Cell);

fn children_cell(primary: &Key, children: Vec<Child>) -> Cell {
    let more = children.len().saturating_sub(MAX_CHILDREN);
    let span = |(health, Child(kind, child)): (Span, Child)| {
        let name = if child.key.name() == primary.name() { String::new() } else { format!(" {}", child.key.name()) };
        let trouble = if health.tone == Tone::Good { String::new() } else { format!(" ({})", health.text) };
        health.tone.span(format_args!("{kind}{name}{trouble}"))
    };
    let spans = by_health(children).into_iter().take(MAX_CHILDREN).map(span);
    Cell(spans.chain((more > 0).then(|| Tone::Faint.span(format_args!("and {more} more")))).collect())
}
