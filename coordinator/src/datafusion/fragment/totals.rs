//! The engine's aggregates as a fragment's totals, and a projection that finishes them.

use arrow::datatypes::{DataType, Schema};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use pagescan_format::types::{Class, table_type};
use pagescan_protocol::expr::{Aggregate, Aggregation, Comparison, Expr, Function, Operator, Scalar};
use pagescan_protocol::fragment::{Node, Total, TotalFunction};
use pagescan_protocol::work::{Output, ScanSpec};

use super::expressions::{Outcome, Unfit, expr};
use super::functions::build::{arithmetic, call, compare, convert, double, int, null_if};
use crate::scan::translate::Translator;

/// An aggregate's arguments, with their types.
type Arguments = Vec<(Expr, DataType)>;

struct Grouping {
    keys: Vec<Expr>,
    totals: Vec<Total>,
    /// Over the keys and the totals.
    results: Vec<Expr>,
}

/// `first` is the aggregate that sees the rows, and `output` the schema of the one that finishes them.
pub fn of_operator(input: Node, translator: &Translator<'_>, first: &AggregateExec, output: &Schema) -> Outcome<Node> {
    let keys = first.group_expr().expr().iter().map(|(key, _)| expr(translator, key));
    let mut grouping = Grouping::new(keys.collect::<Outcome<_>>()?);
    for (aggregate, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
        let filter = filter.as_ref().map(|filter| expr(translator, filter)).transpose()?;
        let mut arguments = Arguments::new();
        for argument in aggregate.expressions() {
            let argument = expr(translator, &argument)?;
            let data_type = translator.type_of(&argument);
            let filtered =
                |argument, filter| Expr::Case(vec![(filter, argument)], Expr::Literal(None, data_type.clone()).into());
            arguments.push((filter.clone().into_iter().fold(argument, filtered), data_type));
        }
        grouping.add(aggregate.fun().name(), arguments, aggregate.is_distinct(), output)?;
    }
    Ok(grouping.over(input))
}

/// For the aggregate that merges a scan's partial states.
pub fn of_scan(scan: Node, spec: &ScanSpec, last: &AggregateExec) -> Outcome<Node> {
    let Output::Aggregates(aggregation) = &spec.output else { return Err(Unfit::Silently) };
    let (mut grouping, mut states) = (Grouping::new(aggregation.keys.clone()), aggregation.aggregates.iter());
    for aggregate in last.aggr_expr() {
        let count = aggregate.state_fields().map_err(|_| Unfit::Silently)?.len();
        let argument = states.by_ref().take(count).last().ok_or(Unfit::Silently)?.argument.clone();
        let data_type = argument.data_type(&spec.columns);
        grouping.add(aggregate.fun().name(), vec![(argument, data_type)], false, &last.schema())?;
    }
    Ok(grouping.over(scan))
}

/// For a partial aggregate whose states are merged elsewhere.
pub fn of_partial(input: Node, translator: &Translator<'_>, partial: &AggregateExec) -> Outcome<Node> {
    let keys = partial.group_expr().expr().iter().map(|(key, _)| expr(translator, key)).collect::<Outcome<_>>()?;
    let each = partial.aggr_expr().iter().zip(partial.filter_expr());
    let states =
        each.map(|(aggregate, filter)| translator.aggregate(aggregate, filter.as_ref())).collect::<Option<Vec<_>>>();
    Ok(of_states(input, Aggregation { keys, aggregates: states.ok_or(Unfit::Silently)?.concat() }))
}

/// What a scan would return for these aggregates, but with one row for each group.
pub fn of_states(input: Node, Aggregation { keys, aggregates }: Aggregation) -> Node {
    let mut grouping = Grouping::new(keys);
    for Aggregate { function, argument, state_type } in aggregates {
        let mut total = |function, data_type| grouping.total(function, &argument, false, data_type);
        let state = match function {
            Function::Sum => total(TotalFunction::Sum, state_type),
            Function::Min => total(TotalFunction::Min, state_type),
            Function::Max => total(TotalFunction::Max, state_type),
            Function::Count => convert(total(TotalFunction::Count, DataType::Int64), state_type),
            Function::CountOrNull => {
                let count = total(TotalFunction::Count, DataType::Int64);
                null_if(compare(Comparison::Eq, count.clone(), int(0)), convert(count, state_type.clone()), state_type)
            }
        };
        grouping.results.push(state);
    }
    grouping.over(input)
}

impl Grouping {
    fn new(keys: Vec<Expr>) -> Self {
        Self { results: (0..keys.len()).map(Expr::Column).collect(), keys, totals: Vec::new() }
    }

    fn over(self, input: Node) -> Node {
        Node::Project(Node::Aggregate(input.into(), self.keys, self.totals).into(), self.results)
    }

    /// The column that has it. Expressions that differ in the sign of a zero count as equal, so extremes are not shared.
    fn total(&mut self, function: TotalFunction, argument: &Expr, is_distinct: bool, data_type: DataType) -> Expr {
        let is_shared = !matches!(function, TotalFunction::Min | TotalFunction::Max);
        let total = Total { function, argument: argument.clone(), is_distinct, data_type };
        let at = self.totals.iter().position(|other| is_shared && *other == total).unwrap_or(self.totals.len());
        self.totals.extend((at == self.totals.len()).then_some(total));
        Expr::Column(self.keys.len() + at)
    }

    fn add(&mut self, name: &str, arguments: Arguments, is_distinct: bool, output: &Schema) -> Outcome<()> {
        let result = table_type(output.field(self.results.len()).data_type());
        let finished = self.finished(name, &arguments, is_distinct, result);
        self.results.push(finished.ok_or_else(|| Unfit::Because(format!("a GPU cannot compute this {name}")))?);
        Ok(())
    }

    fn finished(&mut self, name: &str, arguments: &Arguments, is_distinct: bool, result: DataType) -> Option<Expr> {
        use DataType::{Decimal128, Float64, Int64, UInt64};
        use TotalFunction::{Count, Max, Min, Sum};
        Some(match (name, &arguments[..], &result) {
            ("count", [(one, _)], Int64) => self.total(Count, one, is_distinct, result),
            ("sum", [(one, own @ (Int64 | UInt64 | Float64))], _) if *own == result => {
                self.total(Sum, one, is_distinct, result)
            }
            ("sum", [(one, Decimal128(_, own))], Decimal128(_, scale)) if own == scale => {
                self.total(Sum, one, is_distinct, result)
            }
            ("min" | "bool_and", [(one, own)], _) if *own == result && Class::of(own).is_some() => {
                self.total(Min, one, false, result)
            }
            ("max" | "bool_or", [(one, own)], _) if *own == result && Class::of(own).is_some() => {
                self.total(Max, one, false, result)
            }
            ("avg", [(one, Float64)], Float64) => {
                let (sum, count) =
                    (self.total(Sum, one, is_distinct, Float64), self.total(Count, one, is_distinct, Int64));
                arithmetic(Operator::Divide, sum, Expr::Widen(count.into(), Float64), result)
            }
            ("avg", [(one, Decimal128(_, own))], Decimal128(_, scale)) if own <= scale => {
                let (sum, count) = (
                    self.total(Sum, one, is_distinct, Decimal128(38, *own)),
                    self.total(Count, one, is_distinct, Int64),
                );
                arithmetic(Operator::Divide, sum, Expr::Widen(count.into(), Decimal128(19, 0)), result)
            }
            (_, [(x, Float64)], Float64) if !is_distinct => self.spread(name, x, x)?,
            ("covar_samp" | "covar_pop" | "corr", [(x, Float64), (y, Float64)], Float64) if !is_distinct => {
                let beside =
                    |own: &Expr, other: &Expr| null_if(Expr::IsNull(other.clone().into()), own.clone(), Float64);
                self.spread(name, &beside(x, y), &beside(y, x))?
            }
            _ => return None,
        })
    }

    /// A variance, or what is made of it. The two are null together.
    fn spread(&mut self, name: &str, x: &Expr, y: &Expr) -> Option<Expr> {
        let divide = |one, other| arithmetic(Operator::Divide, one, other, DataType::Float64);
        let root = |square| call(Scalar::Sqrt, [square], DataType::Float64);
        let mut comoment =
            |x: &Expr, y: &Expr| self.total(TotalFunction::Comoment(y.clone()), x, false, DataType::Float64);
        let lost = match name {
            "var" | "stddev" | "covar_samp" => 1,
            "var_pop" | "stddev_pop" | "covar_pop" => 0,
            "corr" => {
                let (both, spreads) = (comoment(x, y), [comoment(x, x), comoment(y, y)]);
                let is_flat = spreads.clone().map(|spread| compare(Comparison::Eq, spread, double(0.0)));
                let quotient = spreads.map(root).into_iter().fold(both, divide);
                return Some(null_if(Expr::Or(is_flat.into()), quotient, DataType::Float64));
            }
            _ => return None,
        };
        let (sum, count) = (comoment(x, y), self.total(TotalFunction::Count, x, false, DataType::Int64));
        let free = arithmetic(Operator::Subtract, count, int(lost), DataType::Int64);
        let mean = divide(sum, Expr::Widen(free.clone().into(), DataType::Float64));
        let is_too_few = compare(Comparison::Lt, free, int(1));
        Some(null_if(is_too_few, if name.starts_with("stddev") { root(mean) } else { mean }, DataType::Float64))
    }
}
