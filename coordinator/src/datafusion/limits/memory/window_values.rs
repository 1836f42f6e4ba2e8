//! The window functions that pick another row's value or a default, and so can copy one long value for every row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator, ReversedUDWF, WindowUDF, WindowUDFImpl};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use super::call::{bytes_within, is_fixed};
use super::{bytes, windows};
use crate::datafusion::delegate::delegate;

pub fn register(mut state: SessionState) -> Result<SessionState> {
    for name in ["first_value", "last_value", "nth_value", "lag", "lead"] {
        state.register_udwf(Arc::new(CountedValue(state.udwf(name)?).into()))?;
    }
    Ok(state)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountedValue(Arc<WindowUDF>);

impl WindowUDFImpl for CountedValue {
    delegate!(0: name, signature, documentation);

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs<'_>) -> Result<Box<dyn PartitionEvaluator>> {
        let is_small = args.input_fields().iter().all(|field| is_fixed(field.data_type()));
        let default = args.input_exprs().get(2).and_then(|default| default.downcast_ref::<Literal>());
        let (default_bytes, fills_nulls) =
            (default.map_or(0, |default| bytes_within(default.value())), args.ignore_nulls());
        let plain = self.0.partition_evaluator_factory(args)?;
        Ok(if is_small { plain } else { Box::new(Counted { plain, default_bytes, fills_nulls }) })
    }

    fn expressions(&self, args: ExpressionArgs<'_>) -> Vec<Arc<dyn PhysicalExpr>> {
        self.0.expressions(args)
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.0.reverse_expr() {
            ReversedUDWF::Reversed(other) => ReversedUDWF::Reversed(Arc::new(Self(other).into())),
            same => same,
        }
    }

    fn field(&self, args: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        self.0.field(args)
    }

    fn limit_effect(&self, args: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.0.inner().limit_effect(args)
    }
}

#[derive(Debug)]
struct Counted {
    plain: Box<dyn PartitionEvaluator>,
    default_bytes: usize,
    /// With `IGNORE NULLS`, a value stands in for each null beside it.
    fills_nulls: bool,
}

impl PartitionEvaluator for Counted {
    fn evaluate(&mut self, values: &[ArrayRef], range: &Range<usize>) -> Result<ScalarValue> {
        let value = self.plain.evaluate(values, range)?;
        windows::count_results(2 * bytes_within(&value)).map(|()| value)
    }

    /// `lag` and `lead` over a whole partition. Beyond the values themselves, every row may get the default.
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let filled = values
            .first()
            .filter(|_| self.fills_nulls)
            .map_or(0, |values| values.null_count() * bytes::of_each(values).into_iter().max().unwrap_or_default());
        windows::count_results(2 * (filled + rows * self.default_bytes))?;
        self.plain.evaluate_all(values, rows)
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        self.plain.get_range(row, rows)
    }

    fn is_causal(&self) -> bool {
        self.plain.is_causal()
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.plain.memoize(state)
    }

    fn supports_bounded_execution(&self) -> bool {
        self.plain.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.plain.uses_window_frame()
    }
}
