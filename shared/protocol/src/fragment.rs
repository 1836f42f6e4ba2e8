//! Fragments: joins, groups and sorts that one worker runs on its GPU, from the scans to the finished rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use futures::stream::BoxStream;
use pagescan_error::Result;

use crate::device::Placed;
use crate::expr::Expr;
use crate::query_id::QueryId;
use crate::reads::SliceReads;
use crate::stats::Stats;
use crate::work::{ScanSpec, WorkUnit};

/// An operator's expressions refer to its input's columns by position.
#[derive(Debug, Clone)]
pub enum Node {
    /// All columns of the request's scan with this number, for the rows that pass its filter.
    Scan(usize),
    /// The request's input with this number.
    Input(usize),
    Filter(Box<Node>, Expr),
    /// It keeps the order of a sort.
    Project(Box<Node>, Vec<Expr>),
    Join(Box<Join>),
    /// The keys, and then the totals. Without keys there is exactly one row.
    Aggregate(Box<Node>, Vec<Expr>, Vec<Total>),
    /// With a limit, only so many of the first rows.
    Sort(Box<Node>, Vec<(Expr, Order)>, Option<u64>),
    Union(Vec<Node>),
}

#[derive(Debug, Clone)]
pub struct Join {
    pub build: Node,
    pub probe: Node,
    pub kind: JoinKind,
    /// Each pair has the build side's key first, and both have one type. Without keys, all rows are paired.
    pub keys: Vec<(Expr, Expr)>,
    pub nulls_match: bool,
    /// Over the build side's columns, followed by the probe side's.
    pub condition: Option<Expr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    /// The build side's columns and then the probe side's. A side that is kept also gives its rows without a partner.
    Pairs { keeps_build: bool, keeps_probe: bool },
    /// Each row of this side once, with a last column that says whether it has a partner.
    Marks(Side),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Build,
    Probe,
}

/// A finished aggregate. It leaves out nulls, and all but a count are null if no value is left.
#[derive(Debug, Clone, PartialEq)]
pub struct Total {
    pub function: TotalFunction,
    pub argument: Expr,
    pub is_distinct: bool,
    pub data_type: DataType,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TotalFunction {
    Count,
    Sum,
    Min,
    Max,
    /// The sum of the products of two doubles' distances from their means. This is the second of them.
    Comoment(Expr),
}

/// Floats are in IEEE total order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Order {
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone)]
pub struct FragmentScan {
    /// Its output is not used.
    pub spec: Arc<ScanSpec>,
    pub units: Vec<WorkUnit>,
}

#[derive(Debug, Clone)]
pub struct FragmentRequest {
    pub query: QueryId,
    pub root: Node,
    pub scans: Vec<FragmentScan>,
    /// Rows that the coordinator has computed.
    pub inputs: Vec<(SchemaRef, Vec<RecordBatch>)>,
}

/// The coordinator's pruning, for what a worker learns only as it runs: a join's keys, or the last of the top rows.
#[async_trait]
pub trait Narrowing: Send + Sync {
    /// What is left of a scan's units if only rows that pass `filter` matter, and the cost of finding out.
    async fn narrow(&self, scan: usize, filter: Expr) -> Result<(Vec<WorkUnit>, Stats)>;

    /// Between what a scan's column of integers is likely to lie. The footers may be wrong.
    fn range(&self, scan: usize, column: usize) -> Option<[i64; 2]>;
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "events pass one at a time")]
pub enum FragmentEvent {
    /// What the scan with this number has cost since its last such event. A batch can overtake it.
    Read(usize, Stats, Vec<SliceReads>),
    /// The next rows of the result.
    Batch(Placed),
    /// The coordinator must run the operators itself, for this reason. It is the last event, and no batch came before.
    Declined(String),
}

pub type FragmentStream = BoxStream<'static, Result<FragmentEvent>>;
