//! Calls a function within the query's memory. Its result counts for as long as anything holds it.

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use super::bytes;
use super::growth::{self, Growth};
use super::reservations::{SLIGHT_BYTES, reserve, resize, with_reservation};
use crate::datafusion::limits::{budget, refusal};
use crate::runtime::stop;

/// Where only a loose bound is known, rows are taken in slices for which the bound is about this.
const SLICE_BYTES: f64 = (32 << 20) as f64;
const MAX_PAIRS: f64 = 1e9;

pub fn bytes_within(value: &ScalarValue) -> usize {
    match value {
        // Its own count is that of the array from which it was cut.
        value if value.data_type().is_nested() => value.to_array().map_or(0, |array| bytes::of_array(&array)),
        value => value.size().saturating_sub(size_of::<ScalarValue>()),
    }
}

pub fn is_fixed(data_type: &DataType) -> bool {
    data_type.is_primitive() || matches!(data_type, DataType::Boolean | DataType::Null)
}

pub fn call(function: &ScalarUDF, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
    stop::check()?;
    let (name, wanted_rows) = (function.name(), args.number_rows);
    let is_constant = !args.args.is_empty() && args.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
    let (rows, builds) = (if is_constant { 1 } else { wanted_rows }, !is_fixed(args.return_type()));
    // A function may copy a constant for each row.
    let (mut constants, mut columns) = (0, 0);
    for arg in &args.args {
        match arg {
            ColumnarValue::Scalar(value) => constants += bytes_within(value),
            ColumnarValue::Array(array) if builds => columns += bytes::of_array(array),
            ColumnarValue::Array(_) => {}
        }
    }
    let growth = match growth::of(name, &args.args, rows)? {
        Some(growth) => growth,
        None if name == "levenshtein" => {
            let pairs = growth::max_pairs(&args.args, rows)?;
            if pairs > MAX_PAIRS {
                return Err(refusal("levenshtein compares texts whose lengths multiply to 10^9 at most"));
            }
            return in_slices(function, args, &vec![constants as f64 + pairs / 100.0; rows]);
        }
        None if (constants * rows) as f64 > SLICE_BYTES => {
            Growth::AtMost(vec![(constants + columns / rows) as f64; rows])
        }
        None if builds => Growth::About(vec![(constants * rows + columns) as f64]),
        None => return function.invoke_with_args(args),
    };
    let result = match growth {
        Growth::AtMost(each) => in_slices(function, args, &each)?,
        Growth::About(each) => whole(function, args, each.iter().sum())?,
    };
    keep(name, result, wanted_rows)
}

fn whole(function: &ScalarUDF, args: ScalarFunctionArgs, bytes: f64) -> Result<ColumnarValue> {
    // A result is built in buffers that grow, or from positions.
    let _room =
        (bytes as usize > SLIGHT_BYTES).then(|| reserve(function.name(), (2.0 * bytes) as usize)).transpose()?;
    function.invoke_with_args(args)
}

fn in_slices(function: &ScalarUDF, args: ScalarFunctionArgs, each: &[f64]) -> Result<ColumnarValue> {
    let total: f64 = each.iter().sum();
    if total <= SLICE_BYTES || each.len() == 1 {
        return whole(function, args, total / 2.0);
    }
    let (mut pieces, mut start, held) = (Vec::<ArrayRef>::new(), 0, reserve(function.name(), 0)?);
    while start < each.len() {
        stop::check()?;
        let (mut rows, mut bytes) = (1, each[start]);
        while let Some(next) = each.get(start + rows).filter(|&next| bytes + next <= SLICE_BYTES) {
            (rows, bytes) = (rows + 1, bytes + next);
        }
        let cut = |arg: &ColumnarValue| match arg {
            ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(start, rows)),
            constant => constant.clone(),
        };
        let slice = ScalarFunctionArgs {
            args: args.args.iter().map(cut).collect(),
            arg_fields: args.arg_fields.clone(),
            number_rows: rows,
            return_field: args.return_field.clone(),
            config_options: args.config_options.clone(),
        };
        let piece = whole(function, slice, bytes / 2.0)?.into_array(rows)?;
        // The pieces are copied once more, into one array.
        resize(&held, held.size() + 2 * bytes::of_array(&piece))?;
        pieces.push(piece);
        start += rows;
    }
    Ok(ColumnarValue::Array(concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?))
}

fn keep(name: &str, result: ColumnarValue, rows: usize) -> Result<ColumnarValue> {
    let bytes = match &result {
        ColumnarValue::Scalar(value) => bytes_within(value).saturating_mul(rows),
        ColumnarValue::Array(array) => bytes::of_array(array).min(array.get_buffer_memory_size()),
    };
    if rows == 1 && budget::is_planning() {
        return budget::take_constant(bytes).map(|()| result);
    }
    if bytes <= SLIGHT_BYTES {
        return Ok(result);
    }
    // A large constant becomes a column here, since no count would see that happen later.
    let reservation = reserve(name, bytes)?;
    Ok(ColumnarValue::Array(with_reservation(&result.into_array(rows)?, reservation)))
}
