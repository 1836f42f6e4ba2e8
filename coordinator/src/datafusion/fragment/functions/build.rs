//! Short ways to write expressions.

use arrow::datatypes::DataType;
use pagescan_format::value::Value;
use pagescan_protocol::expr::{Comparison, Expr, Operator, Rounding, Scalar};

/// It holds the stored integer of any decimal.
pub const WIDE: DataType = DataType::Decimal128(38, 0);

pub fn truth(value: bool) -> Expr {
    Expr::Literal(Some(Value::Bool(value)), DataType::Boolean)
}

pub fn int(value: i64) -> Expr {
    Expr::Literal(Some(Value::Int(value.into())), DataType::Int64)
}

pub fn double(value: f64) -> Expr {
    Expr::Literal(Some(Value::Float(value)), DataType::Float64)
}

pub fn text(value: &str) -> Expr {
    Expr::Literal(Some(Value::Bytes(value.to_owned().into())), DataType::Utf8View)
}

pub fn call<const N: usize>(function: Scalar, arguments: [Expr; N], result: DataType) -> Expr {
    Expr::Call(function, arguments.into(), result)
}

pub fn convert(value: Expr, to: DataType) -> Expr {
    call(Scalar::Convert, [value], to)
}

pub fn compare(comparison: Comparison, left: Expr, right: Expr) -> Expr {
    Expr::Compare(comparison, left.into(), right.into())
}

pub fn arithmetic(operator: Operator, left: Expr, right: Expr, result: DataType) -> Expr {
    Expr::Arithmetic(operator, left.into(), right.into(), result)
}

pub fn null_if(condition: Expr, value: Expr, data_type: DataType) -> Expr {
    Expr::Case(vec![(condition, Expr::Literal(None, data_type))], value.into())
}

/// A stored integer times a power of ten, which may be negative, as a [`WIDE`] number.
pub fn shifted(value: Expr, digits: i32, rounding: Rounding) -> Option<Expr> {
    let factor = Expr::Literal(Some(Value::Int(10_i128.checked_pow(digits.unsigned_abs())?)), WIDE);
    Some(match digits {
        0 => convert(value, WIDE),
        1.. => arithmetic(Operator::Multiply, convert(value, WIDE), factor, WIDE),
        _ => call(Scalar::Quotient(rounding), [value, factor], WIDE),
    })
}
