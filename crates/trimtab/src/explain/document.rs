//! An explanation before it is set as text or as HTML. Whatever is in it is text, and each setting escapes all of it.

use std::fmt::{self, Write};

use crate::text::printable;

#[derive(Default)]
pub(crate) struct Document {
    pub(super) operator: String,
    /// What the page's search field holds.
    pub(super) search: String,
    pub(super) blocks: Vec<Block>,
}

pub(super) enum Block {
    Title(String),
    Heading(String),
    Note(String),
    /// One without a head is a list of names and values.
    Table {
        head: &'static [&'static str],
        rows: Vec<Vec<Cell>>,
    },
}

#[derive(Default)]
pub(super) struct Cell(pub(super) Vec<Span>);

pub(super) struct Span {
    pub(super) text: String,
    pub(super) tone: Tone,
}

/// It only ever repeats what the words say. The gravest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Bad,
    Pending,
    Good,
    Plain,
    Faint,
    /// The text is the name of a primary.
    Link,
}

impl Tone {
    pub(super) fn span(self, text: impl fmt::Display) -> Span {
        Span { text: text.to_string(), tone: self }
    }

    pub(super) fn cell(self, text: impl fmt::Display) -> Cell {
        Cell(vec![self.span(text)])
    }
}

pub(super) fn plain(text: impl fmt::Display) -> Cell {
    Tone::Plain.cell(text)
}

impl Document {
    pub(super) fn table(&mut self, heading: &str, head: &'static [&'static str], rows: Vec<Vec<Cell>>) {
        if !rows.is_empty() {
            self.blocks.extend([Block::Heading(heading.into()), Block::Table { head, rows }]);
        }
    }

    pub(super) fn facts(&mut self, facts: impl IntoIterator<Item = (&'static str, Cell)>) {
        let rows = facts.into_iter().map(|(name, value)| vec![Tone::Faint.cell(name), value]).collect();
        self.blocks.push(Block::Table { head: &[], rows });
    }

    pub(super) fn note(&mut self, text: impl fmt::Display) {
        self.blocks.push(Block::Note(text.to_string()));
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, block) in self.blocks.iter().enumerate() {
            match block {
                Block::Title(text) if at == 0 => writeln!(f, "{}", printable(text))?,
                Block::Title(text) => writeln!(f, "\n\n{}", printable(text))?,
                Block::Heading(text) => writeln!(f, "\n{}", printable(text))?,
                Block::Note(text) => writeln!(f, "  {}", printable(text))?,
                Block::Table { head, rows } => write_table(f, head, rows)?,
            }
        }
        Ok(())
    }
}

fn write_table(f: &mut fmt::Formatter<'_>, head: &[&str], rows: &[Vec<Cell>]) -> fmt::Result {
    let text = |cell: &Cell| cell.0.iter().map(|span| printable(&span.text)).collect::<Vec<_>>().join(", ");
    let head = (!head.is_empty()).then(|| head.iter().map(|name| name.to_uppercase()).collect());
    let rows: Vec<Vec<_>> = head.into_iter().chain(rows.iter().map(|row| row.iter().map(text).collect())).collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    for row in &rows {
        let mut line = String::new();
        // One long message must not push every other line's last column out of sight.
        row.iter().zip(&widths).try_for_each(|(cell, width)| write!(line, "  {cell:0$}", (*width).min(60)))?;
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}
