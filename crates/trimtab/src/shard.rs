//! The parts into which replicas divide the primaries.

use std::collections::BTreeSet;

use crate::{format, object::Key};

/// One of 256 parts. That is enough to share evenly among dozens of replicas, and few enough to list in a Lease.
pub(crate) type Shard = u8;

pub(crate) type Shards = BTreeSet<Shard>;

pub(crate) const SHARD_COUNT: usize = 1 << Shard::BITS;

impl Key {
    /// By name and not by UID, so that a primary and its successor, whose children have the same names, share a writer.
    pub(crate) fn shard(&self) -> Shard {
        format::shard_of(self.as_str())
    }
}

/// Runs of neighbours, such as `0-85,90`.
pub(crate) fn describe(shards: &Shards) -> String {
    let shards: Vec<_> = shards.iter().copied().collect();
    let run = |run: &[Shard]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    shards.chunk_by(|a, b| b - a == 1).map(run).collect::<Vec<_>>().join(",")
}

pub(crate) fn parse(text: &str) -> Option<Shards> {
    let mut shards = Shards::new();
    for run in text.split_terminator(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        shards.extend(first.parse::<Shard>().ok()?..=last.parse().ok()?);
    }
    Some(shards)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_shards_survives_as_text() {
        for text in ["", "7", "0-255", "0-85,90,254-255"] {
            assert_eq!(parse(text).map(|shards| describe(&shards)).as_deref(), Some(text));
        }
        assert_eq!(["256", "1-", "a", "1,,2"].map(parse), [None, None, None, None]);
    }

    #[test]
    fn names_that_differ_little_spread_evenly() {
        let mut thirds = [0; 3];
        (0..3000).for_each(|n| thirds[usize::from(Key::new(Some("shop"), &format!("page-{n}")).shard()) / 86] += 1);
        assert!(thirds.iter().all(|count| (900..1100).contains(count)), "{thirds:?}");
    }
}
