//! An object's text, held as its difference from a similar one.
//!
//! Objects of one kind share most of their text, and neighbours by name, such as the Pods of one Deployment, nearly
//! all of it. So a text is compressed with another as its dictionary, its *base*. The first of a family becomes the
//! base of the rest, and is itself compressed against a *root*, which is plain. Bases are shared and counted: there is
//! no table to train or to clean, and a base goes with the last text that uses it.

use std::{borrow::Cow, hash::BuildHasher, sync::Arc};

use foldhash::quality::FixedState;
use lz4_flex::block::{compress_into_with_dict, decompress_with_dict, get_maximum_output_size};

/// Below this there is nothing to gain. Above it, LZ4 cannot reach back to the same place in the base.
const PACKABLE: std::ops::Range<usize> = 256..64 * 1024;

#[derive(Clone)]
pub(super) struct Text {
    /// The text itself if there is no base. With one, nothing here means the very text of the base.
    bytes: Box<[u8]>,
    len: u32,
    checksum: u32,
    base: Option<Arc<Text>>,
}

impl Text {
    pub(super) fn plain(bytes: Vec<u8>) -> Self {
        let checksum = FixedState::default().hash_one(&bytes) as u32;
        Self { len: u32::try_from(bytes.len()).unwrap_or(u32::MAX), checksum, bytes: bytes.into(), base: None }
    }

    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    /// Of the text itself, however it is packed.
    pub(super) fn checksum(&self) -> u32 {
        self.checksum
    }

    pub(super) fn is_packable(&self) -> bool {
        self.base.is_none() && PACKABLE.contains(&self.len())
    }

    pub(super) fn unpack(&self) -> Cow<'_, [u8]> {
        match &self.base {
            None => Cow::from(&*self.bytes),
            Some(base) if self.bytes.is_empty() => base.unpack(),
            // It cannot fail on what `against` made.
            Some(base) => decompress_with_dict(&self.bytes, self.len(), &base.unpack()).unwrap_or_default().into(),
        }
    }

    /// Packs this against the base of the first of `similar` that has one.
    pub(super) fn pack<'a>(&mut self, mut similar: impl Iterator<Item = &'a Self>) {
        if !self.is_packable() {
            return;
        }
        let Some(base) = similar.find_map(|similar| similar.base.as_ref()) else {
            return *self = self.clone().into_base();
        };
        let packed = self.against(base);
        // About what names, UIDs and times take, which differ even within a family.
        let is_close = packed.bytes.len() < 256 + self.len() / 16;
        *self = match &base.base {
            _ if is_close => packed,
            None => packed.into_base(),
            // The base is still a much better dictionary than the root was for the base.
            Some(_) if packed.bytes.len() < base.bytes.len() * 3 / 5 => packed,
            Some(root) => self.against(root).into_base(),
        };
    }

    fn against(&self, base: &Arc<Self>) -> Self {
        let mut output = vec![0; get_maximum_output_size(self.len())];
        match compress_into_with_dict(&self.bytes, &mut output, &base.unpack()) {
            // A copy, since shrinking in place would leave a gap beside every object.
            Ok(length) => Self { bytes: output[..length].into(), base: Some(base.clone()), ..*self },
            Err(_) => self.clone(),
        }
    }

    fn into_base(self) -> Self {
        Self { bytes: Box::default(), len: self.len, checksum: self.checksum, base: Some(Arc::new(self)) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut rng = Rng::with_seed(seed);
        (0..length).map(|_| rng.alphanumeric() as u8).collect()
    }

    /// Part of it is the kind's, part the family's, and a little its own.
    fn member(family: u64, own: u64) -> Vec<u8> {
        [noise(0, 2_000), noise(1_000 + own, 100), noise(1 + family, 1_500)].concat()
    }

    fn packed_in_a_row(texts: &[Vec<u8>]) -> Vec<Text> {
        texts.iter().fold(Vec::new(), |mut row, text| {
            let mut text = Text::plain(text.clone());
            text.pack(row.last().into_iter());
            row.push(text);
            row
        })
    }

    fn with_bases(text: &Text) -> impl Iterator<Item = &Text> {
        std::iter::successors(Some(text), |text| text.base.as_deref())
    }

    #[test]
    fn any_text_comes_back_through_at_most_two_bases() {
        let mut rng = Rng::with_seed(1);
        let text = |own| match rng.u8(..20) {
            0 => noise(own, rng.usize(..100_000)),
            1..4 => noise(own, rng.usize(..600)),
            _ => member(rng.u64(..3), own),
        };
        let texts: Vec<_> = (0..200).map(text).collect();
        for (packed, text) in packed_in_a_row(&texts).iter().zip(&texts) {
            assert!(*packed.unpack() == **text && with_bases(packed).count() <= 3);
        }
    }

    #[test]
    fn what_a_kind_or_a_family_shares_is_held_once() {
        let texts: Vec<_> = (0..200).map(|own| member(own / 20, own)).collect();
        let row = packed_in_a_row(&texts);
        let held: BTreeMap<_, _> = row.iter().flat_map(with_bases).map(|it| (&raw const *it, it.bytes.len())).collect();
        let (held, distinct) = (held.values().sum::<usize>(), 2_000 + 10 * 1_500 + 200 * 100);
        assert!(held < distinct * 3 / 2, "{held} bytes are held for {distinct}");
    }
}
