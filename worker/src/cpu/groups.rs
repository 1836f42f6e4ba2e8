//! Numbers the groups of a slice's rows, in the order in which they first appear.
//!
//! Each key of a row becomes one 128-bit word, so that a row is hashed and compared without a look at its type.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{ByteViewType, DataType, FieldRef};

use crate::{Error, Result};

/// A view holds this many bytes itself, after their length and before zeros.
const INLINE_BYTES: u32 = 12;
const FREE: u32 = u32::MAX;

#[derive(Default)]
pub struct Groups {
    /// Those of each group in turn: a word for each key, and one that says which of them are null.
    words: Vec<u128>,
    count: usize,
    /// A group's number at the first free place from its hash on. At most half of the places are taken.
    table: Vec<u32>,
    /// A number for each value that no word can hold.
    long: HashMap<Box<[u8]>, u64, ahash::RandomState>,
    /// The keys of the groups that each piece has added.
    keys: Vec<Vec<ArrayRef>>,
    hasher: ahash::RandomState,
}

impl Groups {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Each row's group. There is at least one key.
    pub fn number(&mut self, keys: &[ArrayRef]) -> Result<Vec<u32>> {
        let (rows, width) = (keys[0].len(), keys.len() + keys.len().div_ceil(u128::BITS as usize));
        let mut words = vec![0; rows * width];
        for (at, key) in keys.iter().enumerate() {
            self.write(key, words[at..].iter_mut().step_by(width))?;
            for row in key.nulls().map(|nulls| !nulls.inner()).iter().flat_map(|nulls| nulls.set_indices()) {
                words[row * width + at] = 0;
                words[row * width + keys.len() + at / u128::BITS as usize] |= 1 << (at % u128::BITS as usize);
            }
        }
        self.make_room(rows, width);
        let (numbers, firsts) = match width {
            2 => self.find_all(&words, 2),
            3 => self.find_all(&words, 3),
            _ => self.find_all(&words, width),
        };
        if !firsts.is_empty() {
            let firsts = UInt32Array::from(firsts);
            self.keys.push(keys.iter().map(|key| take(key, &firsts, None)).collect::<Result<_, _>>()?);
        }
        Ok(numbers)
    }

    /// An array for each key, with a row for each group.
    pub fn into_keys(self, fields: &[FieldRef]) -> Result<Vec<ArrayRef>> {
        let whole = |(at, field): (usize, &FieldRef)| {
            let parts = Vec::from_iter(self.keys.iter().map(|keys| keys[at].as_ref()));
            let all = if parts.is_empty() { new_empty_array(field.data_type()) } else { concat(&parts)? };
            // Views would keep their pages in memory.
            Ok(match all.data_type() {
                DataType::Utf8View => Arc::new(all.as_string_view().gc()) as ArrayRef,
                DataType::BinaryView => Arc::new(all.as_binary_view().gc()),
                _ => all,
            })
        };
        fields.iter().enumerate().map(whole).collect()
    }

    fn write<'a>(&mut self, key: &ArrayRef, words: impl Iterator<Item = &'a mut u128>) -> Result<()> {
        let data = key.to_data();
        macro_rules! copy {
            ($native:ty) => {
                words.zip(data.buffer::<$native>(0)).for_each(|(word, &value)| *word = value as u128)
            };
        }
        match (key.data_type(), key.data_type().primitive_width()) {
            (_, Some(1)) => copy!(u8),
            (_, Some(2)) => copy!(u16),
            (_, Some(4)) => copy!(u32),
            (_, Some(8)) => copy!(u64),
            (_, Some(16)) => copy!(i128),
            (DataType::Boolean, _) => words.zip(key.as_boolean().values()).for_each(|(word, bit)| *word = bit.into()),
            (DataType::Utf8View, _) => self.write_views(key.as_string_view(), words),
            (DataType::BinaryView, _) => self.write_views(key.as_binary_view(), words),
            (DataType::FixedSizeBinary(_), _) => {
                let values = key.as_fixed_size_binary();
                words.enumerate().for_each(|(row, word)| *word = self.long_word(values.value(row)));
            }
            (other, _) => return Err(Error::invalid(format!("{other} cannot be a key"))),
        }
        Ok(())
    }

    fn write_views<'a, T: ByteViewType>(
        &mut self,
        key: &GenericByteViewArray<T>,
        words: impl Iterator<Item = &'a mut u128>,
    ) {
        for (row, (word, &view)) in words.zip(key.views()).enumerate() {
            let is_long = view as u32 > INLINE_BYTES && key.is_valid(row);
            *word = if is_long { self.long_word(key.value(row).as_ref()) } else { view };
        }
    }

    /// No view that holds its own bytes looks like it.
    fn long_word(&mut self, bytes: &[u8]) -> u128 {
        let next = self.long.len() as u64;
        let number = self.long.get(bytes).copied().unwrap_or_else(|| *self.long.entry(bytes.into()).or_insert(next));
        u128::from(number) << 32 | u128::from(u32::MAX)
    }

    fn make_room(&mut self, rows: usize, width: usize) {
        if self.table.len() < 2 * (self.count + rows) {
            self.table = vec![FREE; (4 * self.count + 2 * rows).next_power_of_two()];
            for group in 0..self.count {
                let place = self.place(&self.words[group * width..][..width]);
                self.table[place] = group as u32;
            }
        }
    }

    /// Each row's group, and the rows that start one. Inlined, so that a constant `width` unrolls its loops.
    #[inline(always)]
    fn find_all(&mut self, words: &[u128], width: usize) -> (Vec<u32>, Vec<u32>) {
        let (mut numbers, mut firsts) = (Vec::with_capacity(words.len() / width), Vec::new());
        for own in words.chunks_exact(width) {
            let place = self.place(own);
            if self.table[place] == FREE {
                (self.table[place], self.count) = (self.count as u32, self.count + 1);
                self.words.extend_from_slice(own);
                firsts.push(numbers.len() as u32);
            }
            numbers.push(self.table[place]);
        }
        (numbers, firsts)
    }

    /// Where the table has this group, or else room for it.
    #[inline(always)]
    fn place(&self, own: &[u128]) -> usize {
        let mut hasher = self.hasher.build_hasher();
        own.iter().for_each(|&word| hasher.write_u128(word));
        let (mut place, last) = (hasher.finish() as usize, self.table.len() - 1);
        let differs = |group: u32| {
            self.words[group as usize * own.len()..][..own.len()].iter().zip(own).fold(0, |bits, (a, b)| bits | a ^ b)
                != 0
        };
        while self.table[place & last] != FREE && differs(self.table[place & last]) {
            place = place.wrapping_add(1);
        }
        place & last
    }
}
