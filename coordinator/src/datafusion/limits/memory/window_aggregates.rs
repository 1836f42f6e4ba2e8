//! Aggregates over a window that give each row a value of any size, or go through the whole frame for each. Their
//! values are counted, and they can be stopped between rows.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, WindowFunctionDefinition,
};

use super::call::{bytes_within, is_fixed};
use super::windows;
use crate::datafusion::delegate::delegate;
use crate::runtime::stop;

/// Each with the name by which a stage's plan calls its counted form.
const NAMES: [(&str, &str); 6] = [
    ("min", "min over"),
    ("max", "max over"),
    ("array_agg", "array_agg over"),
    ("string_agg", "string_agg over"),
    ("median", "median over"),
    ("percentile_cont", "percentile_cont over"),
];

fn count(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let (_, name) = NAMES.into_iter().find(|(plain, _)| *plain == function.name())?;
    Some(Arc::new(CountedAggregate { name, plain: function.clone() }.into()))
}

pub fn register(mut state: SessionState) -> Result<SessionState> {
    for function in Vec::from_iter(state.aggregate_functions().values().filter_map(count)) {
        state.register_udaf(function)?;
    }
    Ok(state)
}

pub fn counted(function: &WindowFunctionDefinition) -> Option<WindowFunctionDefinition> {
    let WindowFunctionDefinition::AggregateUDF(function) = function else { return None };
    count(function).map(WindowFunctionDefinition::AggregateUDF)
}

/// The least or greatest of numbers takes neither memory nor time.
pub fn is_slight(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_extreme = matches!(expr, Expr::WindowFunction(call) if matches!(call.fun.name(), "min" | "max"));
    Ok(is_extreme && is_fixed(&expr.get_type(schema)?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountedAggregate {
    name: &'static str,
    plain: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for CountedAggregate {
    delegate!(plain: signature, coerce_types, return_type);

    fn name(&self) -> &str {
        self.name
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counted { plain: self.plain.accumulator(args)?, first_rows: Some(0) }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counted { plain: self.plain.create_sliding_accumulator(args)?, first_rows: Some(0) }))
    }

    fn window_function_schema_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.plain.window_function_schema_name(params)
    }

    fn window_function_display_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.plain.window_function_display_name(params)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.plain.return_field(fields)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.plain.supports_null_handling_clause()
    }
}

#[derive(Debug)]
struct Counted {
    plain: Box<dyn Accumulator>,
    /// The rows before the first value. Where the frame is the whole partition, the engine copies that value for each.
    first_rows: Option<usize>,
}

impl Accumulator for Counted {
    delegate!(plain: size, state, merge_batch, retract_batch, supports_retract_batch);

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.first_rows = self.first_rows.map(|rows| rows + values[0].len());
        self.plain.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        stop::check()?;
        let (value, copies) = (self.plain.evaluate()?, self.first_rows.take().unwrap_or(1));
        // The rows' values are then copied into one array.
        windows::count_results(bytes_within(&value).saturating_mul(2 * copies)).map(|()| value)
    }
}
