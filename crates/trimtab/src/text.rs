//! Showing text that comes from a cluster.

/// `text` on one line, with nothing in it that a terminal would obey or that would reorder its neighbours.
pub(crate) fn printable(text: &str) -> String {
    let is_special = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::with_capacity(text.len()), |mut line, c| {
        if is_special(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
        line
    })
}

pub(crate) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    #[test]
    fn of_all_that_a_terminal_obeys_only_line_breaks_stay() {
        assert_eq!(super::printable_lines("a\u{1b}[2J\nb\rc"), "a\\u{1b}[2J\nb\\rc");
    }
}
