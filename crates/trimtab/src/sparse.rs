//! Letting a table give back the room that it took at its largest.

use foldhash::HashMap;

/// Smaller tables are not worth building again.
const SMALL: usize = 64;

pub(crate) trait Sparse {
    /// Call after a removal. It seldom acts, so that removals take constant time on average.
    fn shrink_if_sparse(&mut self);
}

impl<K: Eq + std::hash::Hash, V> Sparse for HashMap<K, V> {
    fn shrink_if_sparse(&mut self) {
        if self.capacity() > SMALL.max(8 * self.len()) {
            self.shrink_to(2 * self.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emptied_table_is_small() {
        let mut table: HashMap<_, _> = (0..10_000).map(|key| (key, ())).collect();
        for key in 0..10_000 {
            table.remove(&key);
            table.shrink_if_sparse();
        }
        assert!(table.capacity() <= SMALL);
    }
}
