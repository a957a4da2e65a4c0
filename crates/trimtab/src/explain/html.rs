//! A [`Document`] as a page. It has no script, and loads nothing.

use super::document::{Block, Cell, Document, Span, Tone};
use crate::text::printable;

const STYLE: &str = include_str!("page.css");

impl Document {
    pub(crate) fn to_html(&self) -> String {
        let (operator, search) = (escape(&self.operator), escape(&self.search));
        let body: String = self.blocks.iter().map(block).collect();
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{operator} {search}</title>
<style>{STYLE}</style>
<header>
<a href="/">{operator}</a>
<form action="/"><input type="search" name="search" value="{search}" placeholder="Find a primary" aria-label="Find a primary"></form>
</header>
<main>
{body}</main>
</html>
"#
        )
    }
}

fn block(block: &Block) -> String {
    match block {
        Block::Title(text) => format!("<h1>{}</h1>\n", escape(text)),
        Block::Heading(text) => format!("<h2>{}</h2>\n", escape(text)),
        Block::Note(text) => format!("<p>{}</p>\n", escape(text)),
        Block::Table { head, rows } => {
            let class = if head.is_empty() { "list" } else { "grid" };
            let head: String = head.iter().map(|name| format!("<th>{name}</th>")).collect();
            let row = |cells: &Vec<Cell>| format!("<tr>{}</tr>\n", cells.iter().map(cell).collect::<String>());
            let rows: String = rows.iter().map(row).collect();
            format!("<div class=\"{class}\"><table>\n<thead><tr>{head}</tr></thead>\n{rows}</table></div>\n")
        }
    }
}

fn cell(Cell(spans): &Cell) -> String {
    format!("<td>{}</td>", spans.iter().map(span).collect::<Vec<_>>().join(" "))
}

fn span(Span { text, tone }: &Span) -> String {
    let class = match tone {
        Tone::Bad => "bad",
        Tone::Pending => "pending",
        Tone::Good => "good",
        Tone::Plain => "plain",
        Tone::Faint => "faint",
        Tone::Link => {
            let name: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
            return format!(r#"<a href="/?name={name}">{}</a>"#, escape(text));
        }
    };
    format!(r#"<span class="{class}">{}</span>"#, escape(text))
}

/// For an element, or an attribute in double quotes.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
