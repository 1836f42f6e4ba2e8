//! Parquet's split-block bloom filters. A probe needs only one block, so none is ever loaded whole.

use arrow::datatypes::DataType;
use pagescan_error::{Error, Result};
use parquet::basic::Type as Physical;
use twox_hash::XxHash64;

use super::bounds::LeafBounds;
use crate::calendar::{Julian, ticks_per_day};
use crate::thrift::{Reader, Wire};
use crate::types::Widening;
use crate::value::Value;

pub const BLOCK_BYTES: u64 = 32;

/// From the format's specification.
const SALTS: [u32; 8] =
    [0x47b6137b, 0x44974d91, 0x8824ad5b, 0xa2b7289d, 0x705495c7, 0x2df1424b, 0x9efc4947, 0x5c6bfb31];

pub struct Header {
    pub header_bytes: u64,
    pub blocks: u64,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut size, mut usual) = (Reader::new(bytes), 0, [false; 3]);
        let parsed = reader.fields(|reader, id, wire| match (id, wire) {
            (1, Wire::Int) => reader.count().map(|count| size = u64::from(count)),
            // The algorithm, the hash and the compression are unions, each with one member so far.
            (2..=4, Wire::Struct) => reader.fields(|reader, member, wire| {
                usual[id as usize - 2] = member == 1;
                reader.skip(wire)
            }),
            _ => reader.skip(wire),
        });
        parsed.map_err(|fault| fault.in_structure("bloom filter"))?;
        if usual != [true; 3] || size == 0 || size % BLOCK_BYTES != 0 {
            return Err(Error::damaged("the bloom filter is of an unknown kind or size"));
        }
        Ok(Self { header_bytes: (bytes.len() - reader.remaining()) as u64, blocks: size / BLOCK_BYTES })
    }

    /// Where a hash's block lies, from the start of the header.
    pub fn block_offset(&self, hash: u64) -> u64 {
        self.header_bytes + (((hash >> 32) * self.blocks) >> 32) * BLOCK_BYTES
    }
}

pub fn block_may_hold(block: &[u8], hash: u64) -> bool {
    let has_bit =
        |(word, salt): (&[u8; 4], u32)| u32::from_le_bytes(*word) >> ((hash as u32).wrapping_mul(salt) >> 27) & 1 == 1;
    block.as_chunks().0.iter().zip(SALTS).all(has_bit)
}

/// The hash of every way in which a leaf could store a value of the table's type. `None` if they cannot be listed.
pub fn hashes(value: &Value, leaf: &LeafBounds<'_>) -> Option<Vec<u64>> {
    let descriptor = leaf.footer.leaf(leaf.leaf);
    let stored: Vec<Vec<u8>> = match (value, descriptor.physical_type(), leaf.widening) {
        (Value::Int(_), Physical::INT32, _) if leaf.file_type == DataType::Date64 => return None,
        (Value::Int(_), _, Widening::Double) => return None,
        (Value::Int(value), physical, widening) => {
            let value = match widening {
                Widening::Scale(factor) | Widening::Unit(factor) if value % factor != 0 => return Some(Vec::new()),
                Widening::Scale(factor) | Widening::Unit(factor) => value / factor,
                _ => *value,
            };
            let first_plain = |julian: Julian| julian.first_plain_day() * ticks_per_day(&leaf.file_type);
            if leaf.footer.julian(leaf.leaf).is_some_and(|julian| value < first_plain(julian)) {
                return None;
            }
            vec![match physical {
                Physical::INT32 => (value as i32).to_le_bytes().to_vec(),
                Physical::INT64 => (value as i64).to_le_bytes().to_vec(),
                Physical::FIXED_LEN_BYTE_ARRAY => value
                    .to_be_bytes()
                    .get(16_usize.checked_sub(descriptor.type_length().try_into().ok()?)?..)?
                    .to_vec(),
                _ => return None,
            }]
        }
        (Value::Float(value), physical @ (Physical::FLOAT | Physical::DOUBLE), _) if !value.is_nan() => {
            let spellings = if *value == 0.0 { vec![0.0, -0.0] } else { vec![*value] };
            let width = if physical == Physical::FLOAT { 4 } else { 8 };
            spellings.into_iter().map(|value| Value::Float(value).to_le_bytes(width)).collect()
        }
        (Value::Bytes(bytes), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, _) => vec![bytes.to_vec()],
        _ => return None,
    };
    Some(stored.iter().map(|bytes| XxHash64::oneshot(0, bytes)).collect())
}
