//! Functions of numbers.

use arrow::datatypes::DataType::{Decimal128, Float32, Float64};
use pagescan_format::value::Value;
use pagescan_protocol::expr::{Expr, Operator, Rounding, Scalar};

use super::build::{arithmetic, call, convert, double, shifted};
use super::{Call, Translate};
use crate::table::scalar_value;

pub fn by_name(name: &str) -> Option<Translate> {
    Some(match name {
        "abs" => |own| Some(call(Scalar::Abs, [own.of_type(0, &own.result)?], own.result.clone())),
        "sqrt" => |own| Some(call(Scalar::Sqrt, [own.of_type(0, &Float64)?], Float64)),
        "exp" => |own| Some(call(Scalar::Exp, [own.of_type(0, &Float64)?], Float64)),
        "power" => |own| Some(call(Scalar::Power, [own.of_type(0, &Float64)?, own.of_type(1, &Float64)?], Float64)),
        "ln" => |own| Some(logarithm(own.of_type(0, &Float64)?, None)),
        "log2" => |own| Some(logarithm(own.of_type(0, &Float64)?, Some(2))),
        "log10" => |own| Some(logarithm(own.of_type(0, &Float64)?, Some(10))),
        "log" => |own| {
            // The engine divides two rounded logarithms.
            let last = own.arguments.len().checked_sub(1)?;
            let base = if last == 0 { double(10.0) } else { own.of_type(0, &Float64)? };
            Some(arithmetic(
                Operator::Divide,
                logarithm(own.of_type(last, &Float64)?, None),
                logarithm(base, None),
                Float64,
            ))
        },
        "floor" => |own| rounded(own, Rounding::Down, 0),
        "ceil" => |own| rounded(own, Rounding::Up, 0),
        "trunc" => |own| {
            // The engine makes 0.0 of -0.0, and so does adding zero.
            let value = own.of_type(0, &Float64).filter(|_| own.arguments.len() == 1)?;
            let value = arithmetic(Operator::Add, value, double(0.0), Float64);
            Some(call(Scalar::Whole(Rounding::TowardZero), [value], Float64))
        },
        "round" => |own| match own.arguments.len() {
            1 => rounded(own, Rounding::Nearest, 0),
            _ => rounded(own, Rounding::Nearest, scalar_value(own.constant(1)?)??.key()?.try_into().ok()?),
        },
        _ => return None,
    })
}

fn logarithm(value: Expr, base: Option<u8>) -> Expr {
    call(Scalar::Logarithm(base), [value], Float64)
}

/// To this many places after the point.
fn rounded(own: &Call<'_>, rounding: Rounding, places: i8) -> Option<Expr> {
    let ((value, from), to, places) = (own.typed(0)?, own.result.clone(), i32::from(places));
    Some(match (&from, &to) {
        (Float32, Float32) | (Float64, Float64) if places == 0 => call(Scalar::Whole(rounding), [value], to),
        (Float32, Float32) | (Float64, Float64) => {
            let factor = Expr::Literal(Some(Value::Float(10_f64.powi(places))), to.clone());
            let scaled = arithmetic(Operator::Multiply, value, factor.clone(), to.clone());
            arithmetic(Operator::Divide, call(Scalar::Whole(rounding), [scaled], to.clone()), factor, to)
        }
        (&Decimal128(_, from), &Decimal128(_, scale)) => {
            let places = places.min(from.into());
            let added = Some(i32::from(scale) - places).filter(|&added| added >= 0)?;
            convert(shifted(shifted(value, places - i32::from(from), rounding)?, added, rounding)?, to)
        }
        _ if from == to && from.is_integer() && places >= 0 => value,
        _ => return None,
    })
}
