//! Wraps the engine's scalar functions, so that each is a checkpoint while planning and keeps to the query's memory.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::ExprProperties;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExpressionPlacement, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    StructFieldMapping,
};

use super::call::call;
use super::{concat, window_aggregates};
use crate::datafusion::delegate::delegate;
use crate::datafusion::limits::budget::{checkpoint, give_up, is_planning};
use crate::datafusion::limits::plans::Size;
use crate::datafusion::limits::types;

/// It builds nothing, and the engine's simplifier knows it by its type.
const UNWRAPPED: &str = "get_field";

pub fn register(mut state: SessionState) -> Result<SessionState> {
    let named = state.scalar_functions().iter().filter(|(name, function)| *name == function.name());
    for function in Vec::from_iter(named.map(|(_, function)| function.clone())) {
        state.register_udf(bounded(function))?;
    }
    Ok(state)
}

fn is_bare(function: &ScalarUDF) -> bool {
    !function.inner().is::<Bounded>() && function.name() != UNWRAPPED
}

fn bounded(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if is_bare(&function) { Arc::new(Bounded(function).into()) } else { function }
}

pub fn is_unbounded(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => is_bare(&call.func),
        Expr::BinaryExpr(pair) => pair.op == Operator::StringConcat,
        Expr::WindowFunction(call) => window_aggregates::counted(&call.fun).is_some(),
        _ => false,
    }
}

pub fn bind(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if !is_unbounded(&expr) || window_aggregates::is_slight(&expr, schema)? {
        return Ok(Transformed::no(expr));
    }
    Ok(Transformed::yes(match expr {
        Expr::ScalarFunction(call) => Expr::ScalarFunction(ScalarFunction { func: bounded(call.func), ..call }),
        Expr::BinaryExpr(pair) => bounded(concat::function()).call(concat::operands(*pair.left, *pair.right)),
        Expr::WindowFunction(mut call) => {
            call.fun = window_aggregates::counted(&call.fun).unwrap_or(call.fun);
            Expr::WindowFunction(call)
        }
        other => other,
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl ScalarUDFImpl for Bounded {
    delegate!(0: name, aliases, signature, coerce_types, return_type, output_ordering, documentation);

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        checkpoint();
        match call(&self.0, args) {
            // The engine would try again for each expression around this one, and in each of its passes.
            Err(error @ DataFusionError::ResourcesExhausted(_)) if is_planning() => give_up(error),
            outcome => outcome,
        }
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        checkpoint();
        if let ("arrow_cast" | "arrow_try_cast", [_, Some(spelling)]) = (self.name(), args.scalar_arguments) {
            types::check_spelling(spelling.try_as_str().flatten().unwrap_or_default())?;
        }
        let field = self.0.return_field_from_args(args)?;
        types::check_fields(std::slice::from_ref(&field)).map(|()| field)
    }

    /// A function may become an expression that repeats its arguments, as `coalesce` does.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        checkpoint();
        match self.0.simplify(args, context)? {
            ExprSimplifyResult::Simplified(expr) => {
                Size::new().add_expr(&expr).unwrap_or_else(|error| give_up(error));
                Ok(ExprSimplifyResult::Simplified(bind(expr, context.schema())?.data))
            }
            original => Ok(original),
        }
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        self.0.inner().with_updated_config(options).map(|function| Self(Arc::new(function)).into())
    }

    #[recursive::recursive]
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn is_strict(&self) -> bool {
        self.0.inner().is_strict()
    }

    fn preimage(&self, args: &[Expr], literal: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        self.0.preimage(args, literal, context)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn conditional_arguments<'a>(&self, args: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.0.conditional_arguments(args)
    }

    fn evaluate_bounds(&self, inputs: &[&Interval]) -> Result<Interval> {
        self.0.evaluate_bounds(inputs)
    }

    fn propagate_constraints(&self, interval: &Interval, inputs: &[&Interval]) -> Result<Option<Vec<Interval>>> {
        self.0.propagate_constraints(interval, inputs)
    }

    fn preserves_lex_ordering(&self, inputs: &[ExprProperties]) -> Result<bool> {
        self.0.preserves_lex_ordering(inputs)
    }

    fn strictly_order_preserving(&self, inputs: &[ExprProperties]) -> Result<bool> {
        self.0.inner().strictly_order_preserving(inputs)
    }

    fn struct_field_mapping(&self, literals: &[Option<ScalarValue>]) -> Option<StructFieldMapping> {
        self.0.inner().struct_field_mapping(literals)
    }

    fn placement(&self, args: &[ExpressionPlacement]) -> ExpressionPlacement {
        self.0.inner().placement(args)
    }
}
