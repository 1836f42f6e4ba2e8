//! `first_value`, `last_value` and `nth_value` over a window, which can copy one long value for every row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    Documentation, LimitEffect, PartitionEvaluator, ReversedUDWF, Signature, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

use super::call::{bytes_within, is_fixed};
use super::windows;

pub fn register(mut state: SessionState) -> Result<SessionState> {
    for name in ["first_value", "last_value", "nth_value"] {
        state.register_udwf(Arc::new(Picked(state.udwf(name)?).into()))?;
    }
    Ok(state)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Picked(Arc<WindowUDF>);

impl WindowUDFImpl for Picked {
    fn partition_evaluator(&self, args: PartitionEvaluatorArgs<'_>) -> Result<Box<dyn PartitionEvaluator>> {
        let is_small = args.input_fields().first().is_none_or(|field| is_fixed(field.data_type()));
        let plain = self.0.partition_evaluator_factory(args)?;
        Ok(if is_small { plain } else { Box::new(Counted(plain)) })
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.0.reverse_expr() {
            ReversedUDWF::Reversed(other) => ReversedUDWF::Reversed(Arc::new(Self(other).into())),
            same => same,
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn field(&self, args: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        self.0.field(args)
    }

    fn limit_effect(&self, args: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.0.inner().limit_effect(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

#[derive(Debug)]
struct Counted(Box<dyn PartitionEvaluator>);

impl PartitionEvaluator for Counted {
    fn evaluate(&mut self, values: &[ArrayRef], range: &Range<usize>) -> Result<ScalarValue> {
        let value = self.0.evaluate(values, range)?;
        windows::count_results(2 * bytes_within(&value)).map(|()| value)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.0.memoize(state)
    }

    fn supports_bounded_execution(&self) -> bool {
        self.0.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.0.uses_window_frame()
    }
}
