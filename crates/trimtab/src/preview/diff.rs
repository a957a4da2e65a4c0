//! Two versions of an object as a diff of YAML, with the lines that say where each change is.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

/// How many unchanged lines are shown on either side of a change, if they are at its depth.
const CONTEXT: usize = 1;
/// After this the diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(1);

/// Nothing if they are the same.
pub(super) fn between(old: Option<&Value>, new: Option<&Value>) -> Vec<String> {
    let [old, new] = [old, new].map(|side| side.filter(|it| !crate::json::is_empty(it)).map(yaml).unwrap_or_default());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    let lines: Vec<_> = diff.iter_all_changes().map(|it| (it.tag(), it.value().trim_end_matches('\n'))).collect();

    let mut shown = vec![false; lines.len()];
    let mut parents: Vec<usize> = Vec::new();
    for (at, (tag, line)) in lines.iter().enumerate() {
        while !line.trim().is_empty() && parents.last().is_some_and(|parent| depth(lines[*parent].1) >= depth(line)) {
            parents.pop();
        }
        if *tag != ChangeTag::Equal {
            parents.iter().for_each(|parent| shown[*parent] = true);
            let near = at.saturating_sub(CONTEXT)..lines.len().min(at + CONTEXT + 1);
            near.filter(|near| depth(lines[*near].1) == depth(line)).for_each(|near| shown[near] = true);
        }
        parents.extend((!line.trim().is_empty()).then_some(at));
    }
    let signed = |((tag, line), _): (&(ChangeTag, &str), _)| format!("{tag} {line}");
    lines.iter().zip(shown).filter(|(_, shown)| *shown).map(signed).collect()
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// An item of a list is below its key and above its own other fields, though it may be indented as either is.
fn depth(line: &str) -> usize {
    let text = line.trim_start_matches(' ');
    2 * (line.len() - text.len()) + usize::from(text.starts_with("- "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_shown_with_the_way_to_it() {
        let pod = |tag| {
            let containers = [json!({"a": "other"}), json!({"a": "this", "b": 1, "c": 2, "image": tag, "name": "web"})];
            json!({"before": 1, "spec": {"all": 1, "containers": containers}, "then": 1})
        };
        let expected = [
            "  spec:",
            "    containers:",
            "    - a: this",
            "      c: 2",
            "-     image: old",
            "+     image: new",
            "      name: web",
        ];
        assert_eq!(between(Some(&pod("old")), Some(&pod("new"))), expected);
        assert_eq!(between(Some(&pod("old")), Some(&pod("old"))), [""; 0]);
    }

    #[test]
    fn a_long_text_is_compared_by_its_lines() {
        let file = |word| json!({"file": format!("1\n2\n3\n{word}\n5\n6\n")});
        let lines = between(Some(&file("old")), Some(&file("new")));
        assert_eq!(lines, ["  file: |", "    3", "-   old", "+   new", "    5"]);
    }
}
