//! Keeps numbers and times at the values that were written, stored or computed.
//!
//! Before the engine coerces types, [`settle`] chooses them wherever its choice would change a value. Afterwards,
//! [`overflow`] and [`zones`] replace the operations and casts that would, and [`casts`] watches the simplifier.

mod arithmetic;
pub mod common_type;
pub mod lenient;
pub mod operands;
mod origins;
pub mod planner;
mod windows;
pub mod written;
pub mod zeros;

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{DdlStatement, Expr, ExprSchemable, LogicalPlan, Statement, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::sql::parser;
pub use lenient::register as register_stand_ins;

use self::written::Scope;
pub use super::functions::checked::{checked_operator, means_overflow};
use super::rules::Rules;
pub use super::values::zones::in_utc;

/// Has `planner` make the statement's plan, without the digits and zones that the engine's reading of it would lose.
pub fn plan(
    mut statement: parser::Statement,
    planner: impl FnOnce(parser::Statement) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    planner::rewrite(&mut statement)?;
    let untyped = planner::prepares_without_types(&statement);
    match planner(statement)? {
        // The engine would cast each argument to the type of what it is compared with, so that 4.5 became 4.
        LogicalPlan::Statement(Statement::Prepare(mut prepare)) if untyped => {
            prepare.fields.clear();
            Ok(LogicalPlan::Statement(Statement::Prepare(prepare)))
        }
        // A view's types are coerced when it is created, which is before any rule sees it.
        view @ LogicalPlan::Ddl(DdlStatement::CreateView(_)) => super::rules::analyzer::coerce_values::plan(view),
        plan => Ok(plan),
    }
}

/// An argument of a table function, which no rule sees, ready to be simplified. Those functions take only nanoseconds.
pub fn table_argument(argument: Expr) -> Result<Expr> {
    let schema = DFSchema::empty();
    let settled = argument.transform_up(|part| operands::settle(part, Scope { schema: &schema, inputs: &[] }))?;
    let coerced = settled.data.rewrite(&mut TypeCoercionRewriter::new(&schema))?;
    let checked = coerced.data.transform_up(|part| (super::functions::checked::RULE.change)(part, &schema))?.data;
    Ok(match checked.get_type(&schema)? {
        DataType::Timestamp(_, zone) => cast(checked, DataType::Timestamp(TimeUnit::Nanosecond, zone)),
        _ => checked,
    })
}

pub fn add_planners(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    builder.expr_planners().get_or_insert_default().push(Arc::new(planner::Planner));
    builder.with_type_planner(type_planner())
}

pub fn type_planner() -> Arc<dyn TypePlanner> {
    Arc::new(planner::Planner)
}

pub fn add_rules(rules: &mut Rules) {
    rules.analyzer.insert(0, Arc::new(super::rules::analyzer::coerce_values::Settle));
    rules.analyzer.push(Arc::new(super::values::zones::RULE));
    rules.analyzer.push(Arc::new(super::functions::checked::RULE));
    rules.analyzer.push(Arc::new(super::rules::analyzer::check_saturation::RULE));
    super::workarounds::unwrap_casts::guard_simplifier(&mut rules.optimizer);
    rules.optimizer.push(Arc::new(zeros::BothZeros));
}

pub fn register(mut state: SessionState) -> Result<SessionState> {
    let own = [
        &super::functions::checked::FUNCTIONS[..],
        &super::rules::analyzer::check_saturation::FUNCTIONS,
        &super::functions::times::FUNCTIONS,
        &super::functions::uuids::FUNCTIONS,
    ];
    let own = own.concat().into_iter().map(|own| own.udf());
    for function in own.chain(super::workarounds::far_years::functions()).chain([super::functions::times::now()]) {
        state.register_udf(function)?;
    }
    for aggregate in [super::functions::sum::sum(), super::functions::mean_duration::function()] {
        state.register_udaf(aggregate)?;
    }
    Ok(state)
}
