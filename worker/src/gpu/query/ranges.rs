//! What can be proved of an expression's values before it runs: that none is null, and how many bits an integer needs.

use arrow::datatypes::{DataType, Schema};
use pagescan_format::types::{Class, Widening};
use pagescan_format::value::Value;
use pagescan_kernels::abi::SMALL_BITS;
use pagescan_protocol::expr::{Expr, Operator};

use super::facts::{Facts, is_small};
use crate::gpu::plan::layout::{Purpose, element_bytes};

/// No decimal of this many bits has over 38 digits.
const DECIMAL_BITS: u32 = 126;

/// `facts` are known only of tiles. Without them, the values of literals are not looked at either, so that they never
/// change a kernel.
#[derive(Clone, Copy)]
pub struct Ranges<'a> {
    pub schema: &'a Schema,
    pub facts: Option<Facts>,
}

/// What the operands of arithmetic are multiplied by, to give them the scales that it needs. `None` if that is too much.
pub fn factors(operator: Operator, left: &DataType, right: &DataType, result: &DataType) -> Option<[i128; 2]> {
    let (DataType::Decimal128(_, left), DataType::Decimal128(_, right), DataType::Decimal128(_, scale)) =
        (left, right, result)
    else {
        return Some([1, 1]);
    };
    let [scale, left, right] = [*scale, *left, *right].map(i32::from);
    let digits = match operator {
        Operator::Multiply => [0, 0],
        Operator::Divide => [scale - left + right, 0],
        _ => [scale - left, scale - right],
    };
    let [left, right] = digits.map(|digits| 10_i128.checked_pow(digits.try_into().ok()?));
    Some([left?, right?])
}

impl Ranges<'_> {
    pub fn is_never_null(self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.facts.is_some_and(|facts| !facts.has_nulls(*column)),
            Expr::Literal(value, _) => value.is_some(),
            Expr::Widen(operand, _) | Expr::Length(operand) => self.is_never_null(operand),
            Expr::Arithmetic(_, left, right, _) => self.is_never_null(left) && self.is_never_null(right),
            _ => false,
        }
    }

    /// How many bits hold any of its values, with their sign. `None` unless it is an integer or a decimal.
    pub fn bits(self, expr: &Expr) -> Option<u32> {
        let data_type = expr.data_type(self.schema);
        let Class::Int { bytes, signed } = Class::of(&data_type)? else { return None };
        let proved = match expr {
            Expr::Column(column) if signed && self.facts.is_some_and(|facts| facts.is_small(*column)) => {
                Some(SMALL_BITS)
            }
            Expr::Column(_) => element_bytes(&data_type, Purpose::Compute).map(|bytes| 8 * bytes + u32::from(!signed)),
            Expr::Literal(value, _) => {
                value.as_ref().filter(|value| self.facts.is_some() && is_small(value)).map(|_| SMALL_BITS)
            }
            Expr::Widen(operand, _) => match Widening::between(&operand.data_type(self.schema), &data_type) {
                Some(Widening::Same) => self.bits(operand),
                Some(Widening::Scale(factor)) => self.scaled_bits(operand, factor),
                _ => None,
            },
            Expr::Arithmetic(..) => self.bits_if_safe(expr),
            _ => None,
        };
        // A decimal is held in all 128 bits, whatever its precision claims.
        Some(proved.unwrap_or(u32::MAX).min(8 * bytes + u32::from(!signed)))
    }

    /// The same for an operand that is multiplied by a power of ten.
    pub fn scaled_bits(self, operand: &Expr, factor: i128) -> Option<u32> {
        match scaled_literal(operand, factor) {
            Some(literal) => self.bits(&literal),
            None => Some(self.bits(operand)? + (factor as u128).next_power_of_two().ilog2()),
        }
    }

    /// The bits of a sum, difference or product that cannot overflow its type.
    pub fn bits_if_safe(self, expr: &Expr) -> Option<u32> {
        let Expr::Arithmetic(operator, left, right, result) = expr else { return None };
        let Class::Int { bytes, signed: true } = Class::of(result)? else { return None };
        let [left_factor, right_factor] =
            factors(*operator, &left.data_type(self.schema), &right.data_type(self.schema), result)?;
        let (left, right) = (self.scaled_bits(left, left_factor)?, self.scaled_bits(right, right_factor)?);
        let bits = match operator {
            Operator::Add | Operator::Subtract => left.max(right) + 1,
            Operator::Multiply => left + right,
            Operator::Divide | Operator::Modulo => return None,
        };
        (bits <= DECIMAL_BITS.min(8 * bytes)).then_some(bits)
    }
}

/// A decimal literal that has been multiplied already, so that no row need do it.
pub fn scaled_literal(operand: &Expr, factor: i128) -> Option<Expr> {
    let Expr::Literal(Some(value), data_type @ DataType::Decimal128(..)) = operand else { return None };
    let fits = |scaled: &Value| scaled.key().is_some_and(|number| matches!(number >> (DECIMAL_BITS - 1), 0 | -1));
    Some(Expr::Literal(Some(value.clone().widen(Widening::Scale(factor)).filter(fits)?), data_type.clone()))
}
