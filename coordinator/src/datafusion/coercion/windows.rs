//! The types of a window function's default and keys.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{ExprSchemable, WindowFrameBound, WindowFrameUnits, cast};

use super::common_type::{Purpose, to_common_type};
use super::written::Scope;
use super::{arithmetic, zeros};
use crate::datafusion::values::constant::Digits;

/// It holds every integer with any offset, and offsets such as 0.5.
const RANGE_KEY: DataType = DataType::Decimal128(38, 18);

pub fn coerce(WindowFunction { fun, params }: &mut WindowFunction, scope: Scope<'_>) -> bool {
    let mut changed = match &mut params.args[..] {
        [value, _, default] if ["lead", "lag"].contains(&fun.name()) => {
            to_common_type([(value, scope), (default, scope)], Purpose::Choose)
        }
        arguments => fun.name() == "avg" && arithmetic::adapt_mean(arguments, scope),
    };
    let keys = params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr));
    changed |= zeros::drop_signs(keys.chain(params.args.iter_mut().filter(|_| params.distinct)), scope.schema);

    // The engine rounds an offset to its key's type. Where an edge overflows that, it takes in the partition's nulls.
    let frame = &params.window_frame;
    let is_offset = |edge: &WindowFrameBound| !edge.is_unbounded() && *edge != WindowFrameBound::CurrentRow;
    if frame.units == WindowFrameUnits::Range
        && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
        && let [key] = &mut params.order_by[..]
        && let Some(own) = key.expr.get_type(scope.schema).ok().as_ref().and_then(Digits::of_type)
        && own.whole <= 20
        && own.scale < 18
    {
        key.expr = cast(std::mem::take(&mut key.expr), RANGE_KEY);
        changed = true;
    }
    changed
}
