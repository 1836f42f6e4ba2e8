//! Tests against constants, in the type of what is tested. That is exact, and leaves a column bare so that it prunes.
//!
//! ```text
//! price in decimal(15, 2):   4.14     4.15     4.16        price <  4.155   is   price <  4.16
//!                             |--------|---^----|          price <= 4.155   is   price <= 4.15
//!                                        4.155             price =  4.155   is   never true
//! ```

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Between, Expr, Operator, binary_expr, lit};
use pagescan_format::types::{Class, decimal_digits};
use pagescan_format::value::{Value, repeated};

use super::constant::{self, Scale};

/// The values of a type that stores integers.
pub struct Grid {
    data_type: DataType,
    min: i128,
    max: i128,
}

/// The nearest stored integers that are at most, and at least, a constant. They may be outside the type's range.
#[derive(Clone, Copy)]
struct Around {
    below: i128,
    above: i128,
}

impl Grid {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (min, max) = match (data_type, Class::of(data_type)?) {
            (DataType::Decimal128(precision, _), _) => {
                let max = 10_i128.checked_pow((*precision).into())? - 1;
                (-max, max)
            }
            (_, Class::Int { bytes, signed: true }) => (-1 << (8 * bytes - 1), (1 << (8 * bytes - 1)) - 1),
            (_, Class::Int { bytes, signed: false }) => (0, (1 << (8 * bytes)) - 1),
            _ => return None,
        };
        Some(Self { data_type: data_type.clone(), min, max })
    }

    pub fn range(&self) -> RangeInclusive<i128> {
        self.min..=self.max
    }

    /// Whether the engine can be left to compare with this, as with a literal of the same type.
    pub fn suits(&self, constant: &Expr) -> bool {
        constant.as_literal().map(ScalarValue::data_type).is_some_and(|own| {
            own == self.data_type || own.is_null() || (own.is_integer() && self.data_type.is_integer())
        })
    }

    fn around(&self, value: &ScalarValue) -> Option<Around> {
        if let Some(scale) = Scale::of(&self.data_type) {
            let (at, step) = (scale.nanoseconds(value)?, scale.step());
            return Some(Around {
                below: at.div_euclid(step),
                above: at.div_euclid(step) + i128::from(at % step != 0),
            });
        }
        let shift = BigDecimal::new(1.into(), -i64::from(decimal_digits(&self.data_type)?.1));
        let stored = constant::number(value)? * shift;
        let far = if stored.is_negative() { i128::MIN } else { i128::MAX };
        let round = |mode| stored.with_scale_round(0, mode).to_i128().unwrap_or(far);
        Some(Around { below: round(RoundingMode::Floor), above: round(RoundingMode::Ceiling) })
    }

    fn literal(&self, stored: i128) -> Option<Expr> {
        let array = repeated(Some(&Value::Int(stored)), &self.data_type, 1).ok()?;
        ScalarValue::try_from_array(&array, 0).ok().map(lit)
    }

    fn holds(&self, Around { below, above }: Around) -> bool {
        below == above && self.range().contains(&below)
    }

    /// A test with the same verdict for every value, which is still null for a null.
    fn always(&self, tested: &Expr, verdict: bool) -> Option<Expr> {
        Some(binary_expr(tested.clone(), if verdict { Operator::LtEq } else { Operator::Gt }, self.literal(self.max)?))
    }

    pub fn compare(&self, tested: &Expr, operator: Operator, constant: &Expr) -> Option<Expr> {
        use Operator::*;
        let around = self.around(&constant::evaluate(constant)?)?;
        let bound = match operator {
            Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom if self.holds(around) => around.below,
            Eq | NotEq => return self.always(tested, operator == NotEq),
            IsDistinctFrom | IsNotDistinctFrom => return Some(lit(operator == IsDistinctFrom)),
            Lt | GtEq => around.above,
            LtEq | Gt => around.below,
            _ => return None,
        };
        match self.range().contains(&bound) {
            true => Some(binary_expr(tested.clone(), operator, self.literal(bound)?)),
            false => self.always(tested, (bound > self.max) == matches!(operator, Lt | LtEq)),
        }
    }

    pub fn between(&self, Between { expr, negated, low, high }: &Between) -> Option<Expr> {
        let low = self.around(&constant::evaluate(low)?)?.above.max(self.min);
        let high = self.around(&constant::evaluate(high)?)?.below.min(self.max);
        if low > high {
            return self.always(expr, *negated);
        }
        Some(Expr::Between(Between::new(expr.clone(), *negated, self.literal(low)?.into(), self.literal(high)?.into())))
    }

    /// The constant as a literal of this type. The inner `None` means that no value equals it.
    fn member(&self, constant: &Expr) -> Option<Option<Expr>> {
        let value = constant::evaluate(constant)?;
        if value.is_null() {
            return Some(Some(lit(ScalarValue::try_new_null(&self.data_type).ok()?)));
        }
        let around = self.around(&value)?;
        if self.holds(around) { self.literal(around.below).map(Some) } else { Some(None) }
    }

    pub fn among(&self, tested: &Expr, list: &[Expr], negated: bool) -> Option<Expr> {
        let members = list.iter().map(|member| self.member(member)).collect::<Option<Vec<_>>>()?;
        match Vec::from_iter(members.into_iter().flatten()) {
            members if members.is_empty() => self.always(tested, negated),
            members => Some(tested.clone().in_list(members, negated)),
        }
    }
}
