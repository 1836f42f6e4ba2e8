//! Guesses an operator's rows, and where its columns come from, given the same of its inputs.

use std::any::Any;
use std::sync::Arc;

use arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::JoinType;
use datafusion::functions_table::generate_series::{GenericSeriesState, TimestampValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};
use pagescan_protocol::expr::Expr;
use pagescan_protocol::work::{Output, ScanSpec};

use super::Plan;
use crate::scan::estimate::{self, Domain, EQUAL_SHARE, OTHER_SHARE};
use crate::scan::{ScanExec, ScanPlanner};

pub type Physical = Arc<dyn PhysicalExpr>;

/// For a leaf that has no statistics.
const UNKNOWN_ROWS: f64 = 1000.0;
/// Products of rows stay far from infinity.
pub const MAX_ROWS: f64 = 1e100;
/// Few would group rows that are all different.
const GROUPS_PER_ROW: f64 = 0.5;
/// Few would write an anti join that leaves nothing.
const LEAST_UNMATCHED_SHARE: f64 = 0.25;

/// A stored column's footers are looked at only if it is a key.
#[derive(Clone)]
pub enum Source {
    /// With the rows that its scan yields.
    Stored(ScanPlanner, Arc<ScanSpec>, usize, f64),
    /// For this many rows.
    Computed(f64),
}

#[derive(Clone)]
pub struct Estimate {
    pub rows: f64,
    pub columns: Vec<Source>,
}

impl Estimate {
    pub fn of(node: &Plan, inputs: &[Self]) -> Self {
        let width = node.schema().fields().len();
        let mut own = Self::of_known(node.as_ref(), inputs).unwrap_or_else(|| match inputs.first() {
            None => Self::computed(stated_rows(node).unwrap_or(UNKNOWN_ROWS)),
            // A window's columns start with those of its input.
            Some(input) if node.schema().fields().starts_with(node.children()[0].schema().fields()) => input.clone(),
            Some(input) => Self::computed(input.rows),
        });
        own.rows = own.rows.min(node.fetch().map_or(MAX_ROWS, |rows| rows as f64)).max(1.0);
        own.columns.resize(width, Source::Computed(own.rows));
        own
    }

    fn computed(rows: f64) -> Self {
        Self { rows, columns: Vec::new() }
    }

    /// Columns at the end may be left out.
    fn of_known(node: &dyn ExecutionPlan, inputs: &[Self]) -> Option<Self> {
        Some(if let Some(scan) = node.downcast_ref::<ScanExec>() {
            Self::of_scan(scan)?
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|projected| inputs[0].source(&projected.expr));
            Self { rows: inputs[0].rows, columns: columns.collect() }
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            let all = Self { rows: inputs[0].rows * share(filter.predicate()), ..inputs[0].clone() };
            all.project(filter.projection().as_deref())
        } else if let Some(groups) = node.downcast_ref::<AggregateExec>() {
            let keys = groups.group_expr().expr().iter().map(|(key, _)| inputs[0].source(key));
            let merges = matches!(groups.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
            Self::grouped(keys.collect(), inputs[0].rows * if merges { 1.0 } else { GROUPS_PER_ROW })
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            let keys = join.on().iter().map(|(left, right)| [inputs[0].key(left), inputs[1].key(right)]);
            let share = join.filter().map_or(1.0, |filter| share(filter.expression()));
            let share = share / combined_keys(&Vec::from_iter(keys));
            Self::joined(inputs, join.join_type, share).project(join.projection.as_deref())
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            let share = join.filter().map_or(1.0, |filter| share(filter.expression()));
            Self::joined(inputs, *join.join_type(), share).project(join.projection().as_deref())
        } else if node.is::<CrossJoinExec>() {
            Self::joined(inputs, JoinType::Inner, 1.0)
        } else if let Some(series) = node.downcast_ref::<LazyMemoryExec>() {
            let each = series.generators().iter().map(|generator| series_rows(generator.read().as_any()));
            Self::computed(each.sum::<Option<f64>>()?)
        } else if node.is::<UnionExec>() {
            let largest = inputs.iter().max_by(|one, other| one.rows.total_cmp(&other.rows))?;
            Self { rows: inputs.iter().map(|input| input.rows).sum(), ..largest.clone() }
        } else {
            return None;
        })
    }

    fn of_scan(scan: &ScanExec) -> Option<Self> {
        let (planner, spec) = (scan.planner()?, &scan.plan.spec);
        let rows = estimate::rows(planner, &scan.plan);
        let stored = |column: usize| Source::Stored(planner.clone(), spec.clone(), column, rows);
        Some(match &spec.output {
            Output::Rows(columns) => Self { rows, columns: columns.iter().copied().map(stored).collect() },
            Output::Aggregates(aggregation) => {
                let source = |key: &Expr| if let Expr::Column(at) = *key { stored(at) } else { Source::Computed(rows) };
                Self::grouped(aggregation.keys.iter().map(source).collect(), rows * GROUPS_PER_ROW)
            }
        })
    }

    fn grouped(keys: Vec<Source>, most: f64) -> Self {
        Self { rows: keys.iter().map(|key| key.key().left).product::<f64>().min(most), columns: keys }
    }

    /// `share` is of all pairs of rows.
    fn joined(inputs: &[Self], join_type: JoinType, share: f64) -> Self {
        let (left, right) = (&inputs[0], &inputs[1]);
        let pairs = left.rows * right.rows * share;
        let both = |rows: f64| Self { rows, columns: [left.columns.as_slice(), &right.columns].concat() };
        let one = |own: &Self, other: &Self| Self {
            rows: own.rows * kept_share(join_type, other.rows * share),
            columns: own.columns.clone(),
        };
        match join_type {
            JoinType::Inner => both(pairs),
            JoinType::Left => both(pairs.max(left.rows)),
            JoinType::Right => both(pairs.max(right.rows)),
            JoinType::Full => both(pairs.max(left.rows + right.rows)),
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => one(left, right),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => one(right, left),
        }
    }

    fn project(self, kept: Option<&[usize]>) -> Self {
        let Some(kept) = kept else { return self };
        let column = |&at: &usize| self.columns.get(at).cloned().unwrap_or(Source::Computed(self.rows));
        Self { rows: self.rows, columns: kept.iter().map(column).collect() }
    }

    pub fn source(&self, expr: &Physical) -> Source {
        match (expr.downcast_ref::<Column>(), expr.downcast_ref::<CastExpr>()) {
            (Some(column), _) => self.columns[column.index()].clone(),
            (_, Some(cast)) if cast.cast_type().is_integer() => self.source(cast.expr()),
            _ => Source::Computed(self.rows),
        }
    }

    pub fn key(&self, expr: &Physical) -> Key {
        self.source(expr).key()
    }
}

#[derive(Clone, Copy)]
pub struct Key {
    domain: Domain,
    /// How many of its values are left at most, after its scan's filter.
    left: f64,
}

impl Source {
    fn key(&self) -> Key {
        let (domain, rows) = match self {
            Source::Stored(planner, spec, column, rows) => (Domain::of(planner, spec, *column), rows),
            Source::Computed(rows) => (Domain::unknown(*rows), rows),
        };
        Key { domain, left: domain.distinct.min(*rows) }
    }
}

/// `generate_series` and `range` have no statistics, and may be far longer than any table.
fn series_rows(generator: &dyn Any) -> Option<f64> {
    if let Some(numbers) = generator.downcast_ref::<GenericSeriesState<i64>>() {
        return Some((*numbers.end() as f64 - *numbers.start() as f64) / *numbers.step() as f64);
    }
    let times = generator.downcast_ref::<GenericSeriesState<TimestampValue>>()?;
    let days = 30.0 * f64::from(times.step().months) + f64::from(times.step().days);
    let step = days * NANOSECONDS_IN_DAY as f64 + times.step().nanoseconds as f64;
    Some((times.end().value() as f64 - times.start().value() as f64) / step)
}

fn stated_rows(leaf: &Plan) -> Option<f64> {
    let statistics = StatisticsContext::new().compute(leaf.as_ref(), &StatisticsArgs::new()).ok()?;
    statistics.num_rows.get_value().map(|&rows| rows as f64)
}

/// The share of the rows that pass a condition which the engine evaluates.
pub fn share(condition: &Physical) -> f64 {
    let of_term = |term: &Physical| match term.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
        Some(Operator::Eq | Operator::IsNotDistinctFrom) => EQUAL_SHARE,
        Some(Operator::NotEq | Operator::IsDistinctFrom) => 1.0 - EQUAL_SHARE,
        _ => OTHER_SHARE,
    };
    split_conjunction(condition).into_iter().map(of_term).product()
}

/// The share of its rows that a semi, anti or mark join keeps, if each row has this many matches on average.
pub fn kept_share(join_type: JoinType, matches: f64) -> f64 {
    match join_type {
        JoinType::LeftSemi | JoinType::RightSemi => matches.min(1.0),
        JoinType::LeftAnti | JoinType::RightAnti => (1.0 - matches).max(LEAST_UNMATCHED_SHARE),
        _ => 1.0,
    }
}

/// How many values the keys that a join compares are drawn from.
pub fn shared_values(keys: &[Key]) -> f64 {
    let domains = || keys.iter().map(|key| key.domain);
    let width = |domain: Domain| domain.range.map(|(least, greatest)| greatest - least + 1.0);
    let widest = domains().filter_map(width).fold(1.0, f64::max);
    // Footers only bound a column's values from above, so the densest is likely the one whose key it is.
    let stretched = domains().map(|own| own.distinct * width(own).map_or(1.0, |width| widest / width));
    // A filter tends to choose values that the other side has, as a year from a calendar of centuries.
    let fewest = domains().map(|own| own.distinct).fold(MAX_ROWS, f64::min);
    stretched.fold(keys.iter().map(|key| key.left).fold(fewest, f64::max), f64::min)
}

/// The same for several pairs of keys between two inputs. Together they have no more values than their tables have rows.
pub fn combined_keys(pairs: &[[Key; 2]]) -> f64 {
    let each = || pairs.iter().map(|pair| shared_values(pair));
    let rows = |side: usize| pairs.iter().map(|pair| pair[side].domain.rows).fold(1.0, f64::max);
    each().product::<f64>().min(rows(0).min(rows(1))).max(each().fold(1.0, f64::max))
}
