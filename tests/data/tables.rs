//! Seeded tables.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Int32Type, TimeUnit};
use rand::prelude::*;

const FLOATS: [f64; 7] = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 2.5];
const WORDS: [&str; 8] =
    ["", "a", "ab", "zebra", "é", "日本語", "it's \"quoted\"", "a string of more than twelve bytes"];

/// Stretches without nulls, of only nulls, and of scattered ones, each longer than a page or shorter.
fn null_mask(rows: usize, random: &mut StdRng) -> BooleanArray {
    let mut mask = Vec::new();
    while mask.len() < rows {
        let (share, length) = (*[0.0, 0.0, 0.05, 0.5, 1.0].choose(random).unwrap(), random.random_range(1..2500));
        mask.extend((0..length).map(|_| random.random_bool(share)));
    }
    mask[..rows].to_vec().into()
}

fn converted(array: impl Array, to: DataType) -> ArrayRef {
    cast(&array, &to).unwrap()
}

/// A column of every flat type that the GPU decodes. `id` counts the rows, and those ending in `_r` have no nulls.
pub fn every_type(rows: usize, seed: u64) -> RecordBatch {
    let random = &mut StdRng::seed_from_u64(seed);
    // Half of the values come from a few, so that equality finds rows and dictionaries have runs.
    let mut ints = |low: i128, high: i128| -> Vec<i128> {
        let value = |_| {
            if random.random() { random.random_range(-3..=3).clamp(low, high) } else { random.random_range(low..=high) }
        };
        (0..rows).map(value).collect()
    };
    let mut int = |low: i128, high: i128, to| {
        converted(Decimal128Array::from(ints(low, high)).with_data_type(DataType::Decimal128(38, 0)), to)
    };
    let mut columns: Vec<(&str, ArrayRef)> = vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("i8", int(-128, 127, DataType::Int8)),
        ("i16", int(-32768, 32767, DataType::Int16)),
        ("i32", int(i32::MIN.into(), i32::MAX.into(), DataType::Int32)),
        ("i32_r", int(0, 40, DataType::Int32)),
        ("i64", int(i64::MIN.into(), i64::MAX.into(), DataType::Int64)),
        ("u8", int(0, 255, DataType::UInt8)),
        ("u16", int(0, 65535, DataType::UInt16)),
        ("u32", int(0, u32::MAX.into(), DataType::UInt32)),
        ("u64", int(0, u64::MAX.into(), DataType::UInt64)),
        ("flag", converted(int(-1, 1, DataType::Int8), DataType::Boolean)),
        ("flag_r", converted(int(0, 9, DataType::Int8), DataType::Boolean)),
        ("day", converted(int(-9000, 20_000, DataType::Int32), DataType::Date32)),
        ("clock", converted(int(0, 86_399_999_999, DataType::Int64), DataType::Time64(TimeUnit::Microsecond))),
        (
            "moment",
            converted(int(-1 << 40, 1 << 41, DataType::Int64), DataType::Timestamp(TimeUnit::Millisecond, None)),
        ),
        ("f16", converted(int(-100, 100, DataType::Float32), DataType::Float16)),
    ];
    for (name, precision) in [("dec9", 9), ("dec18", 18), ("dec30", 30)] {
        let most = 10_i128.pow(precision.into()) - 1;
        columns.push((
            name,
            Arc::new(Decimal128Array::from(ints(-most, most)).with_precision_and_scale(precision, 2).unwrap()),
        ));
    }
    // Quarters add up exactly in any order.
    let mut floats = |odd: f64| -> Vec<f64> {
        let value = |_| {
            if random.random_bool(odd) {
                *FLOATS.choose(random).unwrap()
            } else {
                f64::from(random.random_range(-400..400)) / 4.0
            }
        };
        (0..rows).map(value).collect()
    };
    columns.push(("f64", Arc::new(Float64Array::from(floats(0.1)))));
    columns.push(("f32", Arc::new(Float32Array::from_iter_values(floats(0.1).iter().map(|&value| value as f32)))));
    columns.push(("finite", Arc::new(Float64Array::from(floats(0.0)))));
    let mut texts = |unique: f64| -> StringArray {
        let text = |_| match (WORDS.choose(random).unwrap(), random.random_bool(unique)) {
            (word, true) => Some(format!("{}{}", word.repeat(random.random_range(1..6)), random.random::<u16>())),
            (word, false) => Some((*word).to_owned()),
        };
        (0..rows).map(text).collect()
    };
    columns.push(("text", Arc::new(texts(0.5))));
    columns.push(("word_r", Arc::new(texts(0.0))));
    columns.push(("bytes", converted(texts(0.5), DataType::Binary)));
    let fixed = (0..rows).map(|_| [0xff, random.random_range(0..3), 0, random.random_range(0..3), 7]);
    columns.push(("fixed", Arc::new(FixedSizeBinaryArray::try_from_iter(fixed).unwrap())));

    let with_nulls = |(name, array): (&'static str, ArrayRef)| match name == "id" || name.ends_with("_r") {
        true => (name, array, false),
        false => (name, nullif(&array, &null_mask(rows, random)).unwrap(), true),
    };
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(with_nulls)).unwrap()
}

/// `id`, a list, a struct of a number and a string, and a map.
pub fn nested(rows: usize) -> RecordBatch {
    let numbers = 0..rows as i32;
    let list = |row: i32| (row % 11 != 0).then(|| (0..row % 5).map(move |item| (item != 2).then_some(row + item)));
    // In memory, DataFusion reads a field without regard to its struct's null.
    let x = numbers.clone().map(|row| (row % 3 != 0 && row % 7 != 0).then_some(row));
    let x: ArrayRef = Arc::new(Int32Array::from_iter(x));
    let y: ArrayRef = Arc::new(StringArray::from_iter_values(numbers.clone().map(|row| format!("{row:040}"))));
    let fields = vec![Field::new("x", DataType::Int32, true), Field::new("y", DataType::Utf8, false)];
    let point = StructArray::new(fields.into(), vec![x, y], Some(numbers.clone().map(|row| row % 7 != 0).collect()));
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for row in numbers.clone() {
        for key in 0..row % 3 {
            map.keys().append_value(format!("k{key}"));
            map.values().append_value(row * 10 + key);
        }
        map.append(true).unwrap();
    }
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(numbers.map(list)))),
        ("point", Arc::new(point)),
        ("map", Arc::new(map.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}
