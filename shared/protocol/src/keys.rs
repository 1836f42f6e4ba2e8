//! The keys of a join's build side, as a set by which a scan drops rows that cannot match.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use pagescan_format::sidecar::hash::hash_bytes;
use pagescan_format::types::Class;
use serde::{Deserialize, Serialize};

/// A bitmap may have this many bits for each key, or else this many in all.
const BITS_PER_KEY: u64 = 128;
const SMALL_BITS: u64 = 1 << 23;
/// A bloom filter has a word for each key, up to this many. Past that, keys share words, which lets about one in a hundred
/// other values pass.
const SMALL_WORDS: usize = 1 << 15;
const KEYS_PER_WORD: usize = 5;

/// A hint that a scan's rows matter only if this column has one of the keys. A worker may return others all the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyFilter {
    /// A position in the scan's columns. Its output has that column, among its rows or as a key of its groups.
    pub column: usize,
    pub keys: Arc<KeySet>,
}

/// 64 bits of each of some values: an integer's lowest, whatever its type, or the hash of some bytes.
#[derive(Debug)]
pub struct Prints {
    values: ScalarBuffer<i64>,
    least: i64,
    greatest: i64,
}

impl Prints {
    /// `None` for a type other than those of integers and bytes.
    pub fn without_nulls(array: &ArrayRef) -> Option<Self> {
        let all = prints(array)?;
        let values = match array.nulls() {
            Some(nulls) => nulls.valid_indices().map(|row| all[row]).collect(),
            None => all,
        };
        let widen = |(least, greatest): (i64, i64), &print: &i64| (least.min(print), greatest.max(print));
        let (least, greatest) = values.iter().fold((i64::MAX, i64::MIN), widen);
        Some(Self { values, least, greatest })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.values)
    }
}

fn prints(array: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    let (data, rows) = (array.to_data(), array.len());
    macro_rules! widened {
        ($native:ty) => {
            data.buffer::<$native>(0)[..rows].iter().map(|&value| value as i64).collect()
        };
    }
    let hashed = |bytes: Option<&[u8]>| hash_bytes(bytes.unwrap_or_default()) as i64;
    Some(match (Class::of(array.data_type())?, array.data_type()) {
        (Class::Int { bytes: 8, .. }, _) => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), rows),
        (Class::Int { bytes: 1, signed: true }, _) => widened!(i8),
        (Class::Int { bytes: 2, signed: true }, _) => widened!(i16),
        (Class::Int { bytes: 4, signed: true }, _) => widened!(i32),
        (Class::Int { bytes: 1, .. }, _) => widened!(u8),
        (Class::Int { bytes: 2, .. }, _) => widened!(u16),
        (Class::Int { bytes: 4, .. }, _) => widened!(u32),
        (Class::Int { .. }, _) => widened!(i128),
        (_, DataType::Utf8View) => array.as_string_view().iter().map(|text| hashed(text.map(str::as_bytes))).collect(),
        (_, DataType::BinaryView) => array.as_binary_view().iter().map(hashed).collect(),
        (_, DataType::FixedSizeBinary(_)) => array.as_fixed_size_binary().iter().map(hashed).collect(),
        _ => return None,
    })
}

/// It holds every key that it was made of, and may seem to hold a few other values.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    /// With this print first, the words are a bitmap. Otherwise they are a bloom filter, with all of a key's bits in one.
    first: Option<i64>,
    words: Vec<u64>,
}

impl KeySet {
    pub fn of(keys: &[Prints]) -> Self {
        let count: usize = keys.iter().map(|prints| prints.values.len()).sum();
        let least = keys.iter().map(|prints| prints.least).min().unwrap_or_default();
        let span = keys.iter().map(|prints| prints.greatest.abs_diff(least)).max().unwrap_or_default();
        let (first, words) = match span < SMALL_BITS.max(count as u64 * BITS_PER_KEY) {
            true => (Some(least), span as usize / 64 + 1),
            false => (None, count.clamp(1, SMALL_WORDS).max(count / KEYS_PER_WORD)),
        };
        let mut set = Self { first, words: vec![0; words] };
        for &print in keys.iter().flat_map(|prints| prints.values.iter()) {
            let (word, bits) = first.map_or_else(|| in_bloom_filter(print, words), |first| in_bitmap(print, first));
            set.words[word] |= bits;
        }
        set
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }

    /// Which rows may have one of the keys. A null has none.
    pub fn may_hold(&self, array: &ArrayRef) -> BooleanBuffer {
        let Some(prints) = prints(array) else { return BooleanBuffer::new_set(array.len()) };
        let (prints, words) = (&*prints, self.words.as_slice());
        let has = |(word, bits): (usize, u64)| words.get(word).is_some_and(|word| word & bits == bits);
        let found = match self.first {
            Some(first) => BooleanBuffer::collect_bool(prints.len(), |row| has(in_bitmap(prints[row], first))),
            None => BooleanBuffer::collect_bool(prints.len(), |row| has(in_bloom_filter(prints[row], words.len()))),
        };
        array.nulls().map_or(found.clone(), |nulls| &found & nulls.inner())
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "KeySet({} bytes)", self.bytes())
    }
}

/// A word, and the bits of it that stand for the print.
#[inline]
fn in_bitmap(print: i64, first: i64) -> (usize, u64) {
    let place = print.wrapping_sub(first) as u64;
    ((place / 64) as usize, 1 << (place % 64))
}

#[inline]
fn in_bloom_filter(print: i64, words: usize) -> (usize, u64) {
    let product = u128::from(print as u64) * 0x9e37_79b9_7f4a_7c15;
    let hash = (product >> 64) as u64 ^ product as u64;
    let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << ((hash >> shift) % 64));
    (((u128::from(hash) * words as u128) >> 64) as usize, bits)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, Int64Array, StringViewArray, UInt64Array};

    use super::*;

    fn held(keys: impl Array + 'static, values: impl Array + 'static) -> Vec<usize> {
        let set = KeySet::of(&[Prints::without_nulls(&(Arc::new(keys) as ArrayRef)).unwrap()]);
        set.may_hold(&(Arc::new(values) as ArrayRef)).set_indices().collect()
    }

    #[test]
    fn close_keys_are_held_exactly_in_any_width() {
        let values = Int32Array::from(vec![Some(9), Some(-4), Some(-3), None, Some(70), Some(i32::MAX), Some(0)]);
        assert_eq!(held(Int64Array::from(vec![Some(70), None, Some(-3)]), values.slice(1, 6)), [1, 3]);
    }

    #[test]
    fn scattered_keys_are_all_held_and_few_others() {
        let scattered = |rows: std::ops::Range<u64>| UInt64Array::from_iter_values(rows.map(|row| row << 44));
        let found = held(scattered(0..200_000), scattered(0..1_000_000));
        assert!(found[..200_000].iter().copied().eq(0..200_000) && found.len() < 220_000, "{}", found.len());
        assert_eq!(held(Int64Array::from(vec![i64::MIN, i64::MAX]), Int64Array::from(vec![i64::MAX, 5])), [0]);
        assert_eq!(
            held(StringViewArray::from(vec!["a", ""]), StringViewArray::from(vec![None, Some(""), Some("b")])),
            [1]
        );
    }
}
