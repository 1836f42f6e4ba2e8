//! Seeded tables of any nesting, and seeded ways to store them.

use std::sync::{Arc, LazyLock};

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::file::properties::{WriterPropertiesBuilder, WriterVersion};
use rand::prelude::*;

use crate::files::{pages_of, without_index};
use crate::tables;

static LEAVES: LazyLock<RecordBatch> = LazyLock::new(|| tables::every_type(8000, 50));

/// `id`, which counts the rows, and columns that are nested from not at all to `depth` times.
pub fn table(random: &mut StdRng, rows: usize, depth: u32) -> RecordBatch {
    let id: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let columns = (0..=depth).map(|depth| (format!("c{depth}"), array(random, rows, depth)));
    RecordBatch::try_from_iter([("id".to_owned(), id)].into_iter().chain(columns)).unwrap()
}

fn field(random: &mut StdRng, name: &str, array: &ArrayRef) -> FieldRef {
    Arc::new(Field::new(name, array.data_type().clone(), array.null_count() > 0 || random.random()))
}

fn array(random: &mut StdRng, rows: usize, depth: u32) -> ArrayRef {
    let Some(depth) = depth.checked_sub(1) else {
        let (leaf, first) = (LEAVES.columns().choose(random).unwrap(), random.random_range(0..8000));
        return take(leaf, &UInt32Array::from_iter_values((first..).take(rows).map(|row| row % 8000)), None).unwrap();
    };
    let share = *[0.0, 0.1, 0.6].choose(random).unwrap();
    let nulls = NullBuffer::from_iter((0..rows).map(|_| !random.random_bool(share)));
    let mut length = |valid: bool| {
        let most = if random.random_bool(0.004) { 150 } else { 4 };
        random.random_range(0..most) * usize::from(valid)
    };
    let offsets = OffsetBuffer::<i32>::from_lengths(nulls.iter().map(&mut length));
    let (items, nulls) = (offsets[rows] as usize, Some(nulls));
    match random.random_range(0..6) {
        0 | 1 => {
            let values = array(random, items, depth);
            Arc::new(ListArray::new(field(random, "item", &values), offsets, values, nulls))
        }
        2 => {
            let values = array(random, 2 * rows, depth);
            Arc::new(FixedSizeListArray::new(field(random, "item", &values), 2, values, nulls))
        }
        3 => {
            let keys: ArrayRef = Arc::new(StringArray::from_iter_values((0..items).map(|key| format!("k{key}"))));
            let values = array(random, items, depth);
            let fields = vec![Arc::new(Field::new("key", DataType::Utf8, false)), field(random, "value", &values)];
            let pairs = StructArray::new(fields.into(), vec![keys, values], None);
            Arc::new(MapArray::new(
                Arc::new(Field::new("entries", pairs.data_type().clone(), false)),
                offsets,
                pairs,
                nulls,
                false,
            ))
        }
        _ => {
            let mut arrays = vec![array(random, rows, depth), array(random, rows, 0)];
            arrays.shuffle(random);
            let fields: Vec<FieldRef> =
                ["a", "b"].iter().zip(&arrays).map(|(name, array)| field(random, name, array)).collect();
            Arc::new(StructArray::new(fields.into(), arrays, nulls))
        }
    }
}

pub fn every_codec() -> Vec<Compression> {
    use Compression::*;
    vec![
        UNCOMPRESSED,
        SNAPPY,
        LZ4,
        LZ4_RAW,
        BROTLI(Default::default()),
        GZIP(Default::default()),
        ZSTD(Default::default()),
    ]
}

/// The encodings that a type may have beside a dictionary.
pub fn encodings_of(physical: Physical) -> &'static [Encoding] {
    use Encoding::*;
    match physical {
        Physical::BOOLEAN => &[PLAIN, RLE],
        Physical::INT32 | Physical::INT64 => &[PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
        Physical::INT96 => &[PLAIN],
        Physical::FLOAT | Physical::DOUBLE => &[PLAIN, BYTE_STREAM_SPLIT],
        Physical::BYTE_ARRAY => &[PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
        Physical::FIXED_LEN_BYTE_ARRAY => &[PLAIN, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
    }
}

/// Either page version, with or without an index, and for each leaf a codec, an encoding and perhaps a dictionary
/// that overflows into it.
pub fn layout(random: &mut StdRng, schema: &Schema, codecs: &[Compression]) -> WriterPropertiesBuilder {
    let version = *[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap();
    let mut properties = pages_of(random.random_range(100..2500))
        .set_writer_version(version)
        .set_write_batch_size(random.random_range(10..400))
        .set_data_page_size_limit(random.random_range(2000..30_000))
        .set_dictionary_page_size_limit(random.random_range(500..8000));
    for leaf in ArrowSchemaConverter::new().convert(schema).unwrap().columns() {
        properties = properties
            .set_column_compression(leaf.path().clone(), *codecs.choose(random).unwrap())
            .set_column_encoding(leaf.path().clone(), *encodings_of(leaf.physical_type()).choose(random).unwrap())
            .set_column_dictionary_enabled(leaf.path().clone(), random.random_bool(0.3));
    }
    if random.random() { without_index(properties) } else { properties }
}
