//! Random text of the sorts that Pods hold.

use fastrand::Rng;

const NOUNS: &str = "account alert archive audit auth basket billing booking cache campaign catalog checkout claim \
    comment consent content coupon courier customer delivery device discount document email event export feed forecast \
    fraud gateway geo identity image import inventory invoice ledger listing loyalty media member message metric \
    notify offer order partner payment payout policy price profile quota quote ranking rating refund report review \
    risk route schedule search session shipment stock stream subscription tax tenant ticket token tracking upload \
    vendor video wallet warehouse";

pub(super) trait Words {
    fn percent(&mut self, chance: u32) -> bool;
    /// One of the words in `words`.
    fn word(&mut self, words: &'static str) -> &'static str;
    fn noun(&mut self) -> &'static str;
    fn hex(&mut self, length: usize) -> String;
    /// As Kubernetes appends to generated names.
    fn suffix(&mut self, length: usize) -> String;
    fn uid(&mut self) -> String;
    /// A time up to its minute, to which the seconds and the zone are still to be added.
    fn minute(&mut self) -> String;
}

impl Words for Rng {
    fn percent(&mut self, chance: u32) -> bool {
        self.u32(..100) < chance
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        words.split_whitespace().nth(self.u32(..words.split_whitespace().count() as u32) as usize).unwrap_or_default()
    }

    fn noun(&mut self) -> &'static str {
        self.word(NOUNS)
    }

    fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.digit(16)).collect()
    }

    fn suffix(&mut self, length: usize) -> String {
        const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
        (0..length).map(|_| char::from(ALPHABET[usize::from(self.u8(..27))])).collect()
    }

    fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    fn minute(&mut self) -> String {
        format!("2026-{:02}-{:02}T{:02}:{:02}", self.u8(9..=12), self.u8(1..=28), self.u8(..24), self.u8(..60))
    }
}
