//! Finds where a JSON value ends, 64 bytes at a time.
//!
//! Most of what the server sends is only ever copied or dropped, and a parser that checks it byte by byte would be the
//! largest cost of a watch. Nothing is checked here. A value that is not JSON fails when somebody decodes it.

const BLOCK: usize = 64;

/// The length of the value at the start of `text`, or `None` if the text may end before the value does.
pub(super) fn length_of_value(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b'{' if text.get(1) == Some(&b'}') => Some(2),
        b'"' => length_of_string(text),
        b'{' | b'[' => scan(text, Nesting::ends_in),
        _ => text.iter().position(|byte| b",}] \t\r\n".contains(byte)).filter(|length| *length > 0),
    }
}

fn length_of_string(text: &[u8]) -> Option<usize> {
    let after_quote = text.get(1..)?;
    Some(1 + end_of_short_string(after_quote).or_else(|| scan(after_quote, Nesting::string_ends_in))?)
}

/// Most strings are keys, which end within 16 bytes and hold no escape.
fn end_of_short_string(text: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 0xff;
    let head = text.first_chunk()?;
    // The lowest bit that this sets is the high bit of the first byte that is `wanted`.
    let find = |wanted: u8| {
        let others = u128::from_le_bytes(*head) ^ (ONES * u128::from(wanted));
        others.wrapping_sub(ONES) & !others & (ONES << 7)
    };
    let first = (find(b'"') | find(b'\\')).trailing_zeros() as usize / 8;
    (head.get(first) == Some(&b'"')).then_some(first + 1)
}

fn scan(text: &[u8], ends_in: impl Fn(&mut Nesting, &[u8; BLOCK]) -> Option<usize>) -> Option<usize> {
    let (blocks, tail) = text.as_chunks::<BLOCK>();
    let mut nesting = Nesting::default();
    for (nth, block) in blocks.iter().enumerate() {
        if let Some(length) = ends_in(&mut nesting, block) {
            return Some(nth * BLOCK + length);
        }
    }
    let mut padded = [b' '; BLOCK];
    padded[..tail.len()].copy_from_slice(tail);
    Some(blocks.len() * BLOCK + ends_in(&mut nesting, &padded)?)
}

/// What one block hands on to the next.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// How much of `block` it takes to close the outermost bracket. Each mask has one bit for each byte.
    fn ends_in(&mut self, block: &[u8; BLOCK]) -> Option<usize> {
        let quotes = self.quotes(block);
        // Each bit becomes the parity of the quotes up to it.
        let after_odd_quotes = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift));
        let in_string = if self.in_string { !after_odd_quotes } else { after_odd_quotes };
        self.in_string = in_string >> (BLOCK - 1) == 1;

        // Square brackets are curly ones in lower case.
        let mut brackets = mask(block, |byte| (byte | 0x20 == b'{') | (byte | 0x20 == b'}')) & !in_string;
        while brackets != 0 {
            let at = brackets.trailing_zeros() as usize;
            self.depth = self.depth + 2 * usize::from(block[at] | 0x20 == b'{') - 1;
            if self.depth == 0 {
                return Some(at + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }

    /// How much of `block` it takes to close a string that is open.
    fn string_ends_in(&mut self, block: &[u8; BLOCK]) -> Option<usize> {
        Some(self.quotes(block)).filter(|quotes| *quotes != 0).map(|quotes| quotes.trailing_zeros() as usize + 1)
    }

    /// Those that are not escaped.
    fn quotes(&mut self, block: &[u8; BLOCK]) -> u64 {
        mask(block, |byte| byte == b'"') & !self.escapes(mask(block, |byte| byte == b'\\'))
    }

    /// The bytes that a backslash escapes.
    fn escapes(&mut self, backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        let mut left = backslashes & !escaped;
        while left != 0 {
            let first = left & left.wrapping_neg();
            escaped |= first << 1;
            self.escaped = first << 1 == 0;
            left &= !(first | first << 1);
        }
        escaped
    }
}

/// Written so that the compiler compares with vector instructions.
fn mask(block: &[u8; BLOCK], holds: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; BLOCK];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(holds(*byte));
    }
    // The product has the low bit of each of eight bytes in its top byte.
    let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
}

#[cfg(test)]
pub(super) mod tests {
    use fastrand::Rng;
    use serde_json::Value;

    use super::*;

    fn text(rng: &mut Rng) -> String {
        let most = if rng.u8(..10) == 0 { 150 } else { 8 };
        (0..rng.usize(..most)).filter_map(|_| rng.choice(['"', '\\', '\\', '{', ']', '}', ',', 'é', '\n'])).collect()
    }

    pub(in crate::json) fn value(rng: &mut Rng, depth: u8) -> Value {
        match rng.u8(if depth == 0 { 2 } else { 0 }..if depth < 4 { 5 } else { 3 }) {
            0 => rng.i32(..).into(),
            1 => Value::Null,
            2 => text(rng).into(),
            3 => (0..rng.u8(..4)).map(|_| value(rng, depth + 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth + 1))).collect(),
        }
    }

    #[test]
    fn a_value_ends_where_its_writer_ended_it_and_no_part_of_it_ends() {
        for seed in 0..2_000 {
            let mut rng = Rng::with_seed(seed);
            let value = value(&mut rng, 0);
            let written = if rng.bool() { format!("{value}") } else { format!("{value:#}") };
            let followed = format!("{written}{}", text(&mut rng));
            assert_eq!(length_of_value(followed.as_bytes()), Some(written.len()), "{followed}");
            assert_eq!(length_of_value(&written.as_bytes()[..rng.usize(..written.len())]), None, "{written}");
        }
    }

    #[test]
    fn a_number_at_the_end_of_the_text_may_go_on() {
        assert_eq!([&b"12"[..], b"12}", b"}"].map(length_of_value), [None, Some(2), None]);
    }
}
