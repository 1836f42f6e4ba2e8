//! Lets a scan read just those fields of a struct that the projection above it takes.
//!
//! ```text
//! ProjectionExec: get_field(user, id)    ->    ProjectionExec: user["id"]
//!   PageScan: columns=[user]                     PageScan: columns=[user["id"]]
//! ```

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use pagescan_format::types::table_type;
use pagescan_protocol::work::{Output, ScanSpec};

use crate::scan::{ScanExec, ScanPlan};
use crate::table::{field_at, field_name};

/// Must run before aggregates move into scans.
#[derive(Debug)]
pub struct PushDownFields;

impl PhysicalOptimizerRule for PushDownFields {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_down(|node| Ok(push_down(&node)?.map_or(Transformed::no(node), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "push_struct_fields_into_page_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn push_down(node: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let Some(scan) = projection.input().downcast_ref::<ScanExec>() else { return Ok(None) };
    let (spec, input) = (&scan.plan.spec, projection.input().schema());
    let Output::Rows(returned) = &spec.output else { return Ok(None) };
    if !input.fields().iter().any(|field| field.data_type().is_nested()) {
        return Ok(None);
    }
    // A field of a struct that is read whole anyway stays with the engine.
    let mut wanted: Vec<Vec<String>> = Vec::new();
    for projected in projection.expr() {
        projected.expr.apply(|expr| {
            let Some(path) = path_of(expr, spec, returned) else { return Ok(TreeNodeRecursion::Continue) };
            wanted.push(path);
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    let is_outermost =
        |path: &[String]| !wanted.iter().any(|other| other.len() < path.len() && path.starts_with(other));
    if wanted.iter().all(|path| path.len() == 1 || !is_outermost(path)) {
        return Ok(None);
    }

    let mut columns = Columns { fields: spec.columns.fields().to_vec(), paths: spec.paths.clone(), output: Vec::new() };
    let mut exprs = Vec::new();
    for projected in projection.expr() {
        let rewritten = projected.expr.clone().transform_down(|expr| {
            let Some(path) = path_of(&expr, spec, returned).filter(|path| is_outermost(path)) else {
                return Ok(Transformed::no(expr));
            };
            Ok(Transformed::new(columns.read(path, &expr.return_field(&input)?), true, TreeNodeRecursion::Jump))
        });
        exprs.push((rewritten.data()?, projected.alias.clone()));
    }
    let (returned, fields): (Vec<usize>, Vec<FieldRef>) = columns.output.into_iter().unzip();
    let spec = ScanSpec {
        columns: Arc::new(Schema::new(columns.fields)),
        paths: columns.paths,
        output: Output::Rows(returned),
        ..ScanSpec::clone(spec)
    };
    let schema = Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()));
    let narrowed =
        ProjectionExec::try_new(exprs, scan.with_plan(ScanPlan { spec: Arc::new(spec), schema, ..scan.plan.clone() }))?;
    Ok(Some(Arc::new(narrowed)))
}

struct Columns {
    fields: Vec<FieldRef>,
    paths: Vec<Vec<String>>,
    /// Each with its field as the engine sees it.
    output: Vec<(usize, FieldRef)>,
}

impl Columns {
    /// Makes the scan return what lies at `path`, and gives an expression for that as `field`.
    fn read(&mut self, path: Vec<String>, field: &FieldRef) -> Arc<dyn PhysicalExpr> {
        let own = field.as_ref().clone().with_name(field_name(&path)).with_data_type(table_type(field.data_type()));
        let column = self.paths.iter().position(|other| *other == path).unwrap_or_else(|| {
            self.fields.push(Arc::new(own.clone()));
            self.paths.push(path);
            self.paths.len() - 1
        });
        let at = self.output.iter().position(|(other, _)| *other == column).unwrap_or_else(|| {
            self.output.push((column, Arc::new(own.clone())));
            self.output.len() - 1
        });
        let read = Arc::new(Column::new(own.name(), at));
        if own.data_type() == field.data_type() {
            read
        } else {
            Arc::new(CastExpr::new(read, field.data_type().clone(), None))
        }
    }
}

/// For one of the scan's columns, or a field within its structs.
fn path_of(expr: &Arc<dyn PhysicalExpr>, spec: &ScanSpec, returned: &[usize]) -> Option<Vec<String>> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some(spec.paths[returned[column.index()]].clone());
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "get_field")?;
    let (outer, names) = call.args().split_first()?;
    let mut path = path_of(outer, spec, returned)?;
    for name in names {
        path.push(name.downcast_ref::<Literal>()?.value().try_as_str()??.to_owned());
    }
    // The same function looks up a map's keys.
    let root = spec.paths.iter().position(|root| *root == path[..1])?;
    field_at(&spec.columns.fields()[root], &path[1..]).map(|_| path)
}
