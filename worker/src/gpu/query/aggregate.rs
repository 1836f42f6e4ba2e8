//! A task's partial aggregates, global or grouped.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, RecordBatch};
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Partial, QueryArgs};
use pagescan_kernels::source::QueryStep;
use pagescan_protocol::expr::{Aggregate, Aggregation, Expr};

use super::generate::is_signed;
use super::program::{Program, Programs};
use crate::Error;
use crate::cpu::evaluate;
use crate::gpu::decode::decoder::{Decoder, DeviceColumn, Selection};
use crate::gpu::decode::output;
use crate::gpu::decode::pack::pack;
use crate::gpu::stop::Stop;
use crate::task::columns::Piece;
use crate::task::partial::{Merge, State, to_array, to_batches};

/// Up to this many groups, a pass over the rows for each is faster than atomics.
const FEW_GROUPS: usize = 8;
/// Enough blocks to fill a large GPU, and few enough that their partial states are small.
const REDUCING_BLOCKS: usize = 256;
/// Atomics queue up for an address, so groups are copied until there are about this many.
const SCATTERED_STATES: usize = 1024;

type Columns = BTreeMap<usize, DeviceColumn>;

/// Without a `selection`, the kernels apply the filter themselves.
pub fn run(
    decoder: &mut Decoder<'_>,
    programs: &Programs,
    aggregation: &Aggregation,
    selection: Option<&Selection>,
) -> Result<Vec<RecordBatch>, Stop> {
    let (spec, rows) = (decoder.spec, decoder.rows(selection));
    if rows == 0 {
        return Ok(Vec::new());
    }
    let mut wanted = spec.output_columns();
    if selection.is_none() {
        wanted.append(&mut spec.filter_columns());
    }
    let columns = decoder.for_kernels(wanted, selection)?;
    let mut args =
        QueryArgs { rows: rows as u32, filtered: selection.is_some().into(), groups: 1, ..QueryArgs::default() };
    let leaders =
        programs.keys.as_ref().map(|keys| find_groups(decoder.lane, keys, &columns, &mut args)).transpose()?;
    if args.groups == 0 {
        return Ok(Vec::new());
    }
    let program = programs.aggregates.as_ref().ok_or_else(|| Error::internal("an aggregate has no kernel"))?;
    let states = states(decoder.lane, program, &aggregation.aggregates, &columns, args)?;
    let keys = match (leaders, selection) {
        (None, _) => Vec::new(),
        (Some(leaders), None) => keys(decoder, &aggregation.keys, &leaders)?,
        (Some(leaders), Some(passed)) => {
            let leaders = Selection::upload(decoder.lane, passed.survivors.narrowed(&leaders.survivors))?;
            keys(decoder, &aggregation.keys, &leaders)?
        }
    };
    Ok(to_batches([keys, states].concat(), &spec.output_schema())?)
}

/// Returns the rows that stand for the groups, and puts in `args` what the later steps need.
fn find_groups(lane: &mut Lane, keys: &Program, columns: &Columns, args: &mut QueryArgs) -> Result<Selection, Stop> {
    let rows = args.rows as usize;
    args.table_size = (rows + rows / 2 + 1).next_power_of_two().try_into().map_err(|_| Stop::PoolFull)?;
    args.table = lane.zeroed(args.table_size)?;
    (args.leaders, args.mask) = (lane.allocate(rows * 4)?, lane.allocate(rows.div_ceil(32) * 4)?);
    // SAFETY: all was allocated above for this many rows, which the columns have.
    let leaders = unsafe {
        keys.run(lane, QueryStep::FindGroups, columns, Lane::blocks_for(rows), *args)?;
        Selection::download(lane, args.mask, rows)?
    };
    (args.ranks, args.groups) = (leaders.ranks, leaders.survivors.count() as u32);
    Ok(leaders)
}

fn states(
    lane: &mut Lane,
    program: &Program,
    aggregates: &[Aggregate],
    columns: &Columns,
    args: QueryArgs,
) -> Result<Vec<ArrayRef>, Stop> {
    if aggregates.is_empty() {
        return Ok(Vec::new());
    }
    let (groups, row_blocks) = (args.groups as usize, Lane::blocks_for(args.rows as usize));
    let few = groups <= FEW_GROUPS;
    let copies = (if few { REDUCING_BLOCKS } else { SCATTERED_STATES }).div_ceil(groups).min(row_blocks);
    let bytes = copies * groups * program.state_count() * size_of::<Partial>();
    let (step, blocks, partials) = match few {
        true => (QueryStep::Reduce, copies * groups, lane.allocate(bytes)?),
        false => (QueryStep::Scatter, row_blocks, lane.zeroed((bytes / 4).try_into().map_err(|_| Stop::PoolFull)?)?),
    };
    // SAFETY: there is a partial for each copy, group and aggregate, and `find_groups` has set up the rest.
    let partials = unsafe {
        program.run(lane, step, columns, blocks, QueryArgs { partials, copies: copies as u32, ..args })?;
        lane.download(&[(partials, bytes)])?.remove(0)
    };
    Ok(merge(program, aggregates, partials.typed(), Partials { groups, keys: 0, by_atomics: !few })?)
}

/// How a kernel has laid out its partial states: by copy, then by group, and then each group's keys and aggregates.
#[derive(Clone, Copy)]
pub struct Partials {
    pub groups: usize,
    pub keys: usize,
    pub by_atomics: bool,
}

/// An array for each aggregate, with the copies of each group merged.
pub fn merge(
    program: &Program,
    aggregates: &[Aggregate],
    partials: &[Partial],
    shape: Partials,
) -> Result<Vec<ArrayRef>, Error> {
    let merged = |(at, aggregate): (usize, &Aggregate)| {
        let (merge, mut states) = (Merge::of(aggregate), vec![State::default(); shape.groups]);
        let least = if is_signed(aggregate) { i64::MIN.into() } else { 0 };
        let own = partials[shape.keys + program.states[at]..].iter().step_by(shape.keys + program.state_count());
        for (group, partial) in (0..shape.groups).cycle().zip(own) {
            let value = match (shape.by_atomics, merge) {
                (true, Merge::Greatest) => least + i128::from(partial.value.low),
                (true, Merge::Least) => least + i128::from(!partial.value.low),
                _ => bytemuck::cast(partial.value),
            };
            merge.add(&mut states[group], State { value, count: partial.count, overflowed: false });
        }
        to_array(aggregate, &states)
    };
    aggregates.iter().enumerate().map(merged).collect()
}

/// Fetches the leaders' values of the keys' columns, and computes the keys from them.
fn keys(decoder: &mut Decoder<'_>, keys: &[Expr], leaders: &Selection) -> Result<Vec<ArrayRef>, Stop> {
    let columns = Vec::from_iter(keys.iter().flat_map(Expr::columns).collect::<BTreeSet<_>>());
    let packed = pack(decoder, &columns, Some(leaders), Lane::allocate)?;
    let types = columns.iter().map(|&column| decoder.spec.columns.field(column).data_type());
    let arrays = columns.iter().copied().zip(output::to_host(decoder.lane, &packed, types)?).collect();
    let piece = Piece::new(leaders.survivors.count(), arrays);
    Ok(keys.iter().map(|key| evaluate::array(key, &piece)).collect::<Result<_, Error>>()?)
}
