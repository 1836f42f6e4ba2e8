//! Casts, as Arrow makes them.

use arrow::datatypes::DataType::{self, *};
use datafusion::physical_expr::ScalarFunctionExpr;
use pagescan_format::types::Widening;
use pagescan_protocol::expr::{Expr, Operator, Rounding, Scalar};

use super::build::{arithmetic, call, convert, double, shifted};
use super::{Call, times};
use crate::datafusion::functions::fits::FITS_REAL;

pub fn cast(own: &Call<'_>) -> Option<Expr> {
    // The GPU's conversion makes that check itself.
    let checked =
        own.arguments[0].downcast_ref::<ScalarFunctionExpr>().filter(|call| call.fun().name() == FITS_REAL.name);
    let value = *(own.operand)(checked.map_or(own.arguments[0], |call| &call.args()[0]))?;
    let (from, to) = (own.translator.type_of(&value), own.result.clone());
    let is_plain = |own: &DataType| own.is_integer() || matches!(own, Boolean | Float32 | Float64);
    Some(match (&from, &to) {
        _ if from == to => value,
        _ if Widening::between(&from, &to).is_some_and(|own| !matches!(own, Widening::Unit(_))) => {
            Expr::Widen(value.into(), to)
        }
        _ if is_plain(&from) && is_plain(&to) => convert(value, to),
        (_, Utf8View) if from.is_integer() => call(Scalar::Digits, [value], to),
        (&Decimal128(_, scale), Float64) => {
            arithmetic(Operator::Divide, convert(value, Float64), double(10_f64.powi(scale.into())), to)
        }
        (&Decimal128(_, scale @ 0..), _) if to.is_integer() => {
            convert(shifted(value, (-scale).into(), Rounding::TowardZero)?, to)
        }
        (&Decimal128(_, from), &Decimal128(_, scale)) => {
            convert(shifted(value, i32::from(scale) - i32::from(from), Rounding::Nearest)?, to)
        }
        (_, &Decimal128(_, scale @ 0..)) if from.is_integer() => {
            convert(shifted(value, scale.into(), Rounding::Nearest)?, to)
        }
        (Float32 | Float64, &Decimal128(_, scale)) => {
            let scaled = arithmetic(
                Operator::Multiply,
                Expr::Widen(value.into(), Float64),
                double(10_f64.powi(scale.into())),
                Float64,
            );
            convert(call(Scalar::Whole(Rounding::Nearest), [scaled], Float64), to)
        }
        _ => times::cast(value, &from, to)?,
    })
}
