//! The generated part of a scan's kernels, and their arguments.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use pagescan_format::types::Class;
use pagescan_format::value::Value;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Ptr, QueryArgs, Slot};
use pagescan_kernels::source::QueryStep;
use pagescan_protocol::expr::{Aggregate, Expr};
use pagescan_protocol::work::{Output, ScanSpec};

use super::expr::{Argument, Writer, class, held_as};
use crate::gpu::decode::decoder::DeviceColumn;
use crate::task::CpuReason;
use crate::task::partial::Merge;

/// A block's shared memory holds this many planes of tiles or, when it groups, fewer. A key takes the room of three.
const MAX_PLANES: usize = 80;
const MAX_GROUPING_PLANES: usize = 40;

pub struct Program {
    code: String,
    arguments: Vec<Argument>,
    /// See [`Writer::planes`].
    pub planes: Vec<(usize, usize)>,
}

/// The programs that a scan may need. Each kernel is compiled when it is first used.
pub struct Programs {
    pub filter: Option<Program>,
    /// With the filter.
    pub keys: Option<Program>,
    /// With the filter, unless there are keys.
    pub aggregates: Option<Program>,
    /// All three in one, where there are keys. Tiles are grouped in one pass.
    groups: Option<Program>,
}

impl Programs {
    /// An error is why the CPU must do the scan.
    pub fn generate(spec: &ScanSpec) -> Result<Self, CpuReason> {
        let program = |filter: Option<&Expr>, rest: &dyn Fn(&mut Writer<'_>) -> Result<String, CpuReason>| {
            let mut writer = Writer::new(&spec.columns);
            let code = passes(&mut writer, filter)? + &rest(&mut writer)?;
            let mut program = Program { code, arguments: writer.arguments, planes: writer.planes };
            program.code += &format!("constexpr u32 PLANES = {};\n", program.plane_count());
            Ok::<_, CpuReason>(program)
        };
        let filter = spec.filter.as_ref();
        let mut programs = Self { filter: None, keys: None, aggregates: None, groups: None };
        if filter.is_some() {
            programs.filter = Some(program(filter, &|_| Ok(String::new()))?);
        }
        if let Output::Aggregates(aggregation) = &spec.output {
            let grouped = !aggregation.keys.is_empty();
            if grouped {
                programs.keys = Some(program(filter, &|writer| keys(writer, &aggregation.keys))?);
            }
            let states = |writer: &mut Writer<'_>| aggregates(writer, &aggregation.aggregates, grouped);
            programs.aggregates = Some(program(filter.filter(|_| !grouped), &states)?);
            let all = |writer: &mut Writer<'_>| Ok(keys(writer, &aggregation.keys)? + &states(writer)?);
            let fits = |all: &Program| all.plane_count() + 3 * aggregation.keys.len() <= MAX_GROUPING_PLANES;
            programs.groups = grouped.then(|| program(filter, &all).ok()).flatten().filter(fits);
        }
        Ok(programs)
    }

    /// The program that finds the rows of tiles that pass the filter.
    pub fn selecting_tiles(&self) -> Option<(QueryStep, &Program)> {
        Some((QueryStep::SelectTiles, self.filter.as_ref().filter(|program| program.can_read_tiles())?))
    }

    /// The program that filters and aggregates tiles.
    pub fn aggregating_tiles(&self) -> Option<(QueryStep, &Program)> {
        let (step, program) = match self.keys {
            Some(_) => (QueryStep::GroupTiles, &self.groups),
            None => (QueryStep::ReduceTiles, &self.aggregates),
        };
        Some((step, program.as_ref().filter(|program| program.can_read_tiles())?))
    }

    /// The one of those two that the scan runs once all its columns are cached.
    pub fn for_tiles(&self) -> Option<(QueryStep, &Program)> {
        self.aggregating_tiles().or(self.selecting_tiles())
    }

    /// The kernels that a task is likely to run.
    pub fn kernels(&self) -> impl Iterator<Item = (QueryStep, &str)> {
        let steps = [
            (QueryStep::Reduce, self.aggregates.as_ref()),
            (QueryStep::FindGroups, self.keys.as_ref()),
            (QueryStep::Filter, self.filter.as_ref()),
            (QueryStep::Scatter, self.keys.as_ref().and(self.aggregates.as_ref())),
        ];
        steps.into_iter().filter_map(|(step, program)| Some((step, program?.code.as_str())))
    }
}

const PARAMETERS: &str = "const QueryArgs& args, Row row, bool& needs_cpu";

fn passes(writer: &mut Writer<'_>, filter: Option<&Expr>) -> Result<String, CpuReason> {
    let term = filter.map(|filter| writer.term(filter)).transpose()?;
    let verdict = term.map_or("true".to_owned(), |term| format!("ok{term} && v{term}"));
    Ok(format!("DEVICE bool passes({PARAMETERS}) {{\n{}return {verdict};\n}}\n", writer.take_body()))
}

fn keys(writer: &mut Writer<'_>, keys: &[Expr]) -> Result<String, CpuReason> {
    let (mut members, mut visits) = (String::new(), String::new());
    let (mut hash, mut equal) = ("0".to_owned(), "true".to_owned());
    for (at, key) in keys.iter().enumerate() {
        let term = writer.term(key)?;
        let (held, value) = match class(&key.data_type(writer.schema))? {
            Class::Float { .. } => ("i64", format!("total_order(v{term})")),
            Class::Bool => ("i64", format!("v{term}")),
            other => (held_as(other), format!("v{term}")),
        };
        members += &format!("Key<{held}> k{at};\n");
        writer.line(format!("k{at} = {{{value}, ok{term}}};"));
        hash = format!("k{at}.mixed_into({hash})");
        equal += &format!(" && k{at} == other.k{at}");
        visits += &format!("visit(k{at}); ");
    }
    let (body, count) = (writer.take_body(), keys.len());
    Ok(format!(
        "struct Keys {{
static constexpr u32 COUNT = {count};
{members}DEVICE Keys() {{}}
DEVICE Keys({PARAMETERS}) {{
{body}}}
template <class Visit> DEVICE void each(Visit visit) {{ {visits}}}
DEVICE u64 hash() const {{ return {hash}; }}
DEVICE bool operator==(const Keys& other) const {{ return {equal}; }}
}};
"
    ))
}

/// Whether the 64 bits that atomics keep of a least or greatest value have a sign.
pub fn is_signed(aggregate: &Aggregate) -> bool {
    !aggregate.state_type.is_unsigned_integer()
}

fn aggregates(writer: &mut Writer<'_>, aggregates: &[Aggregate], grouped: bool) -> Result<String, CpuReason> {
    let (mut members, mut visits) = (String::new(), String::new());
    for (at, aggregate) in aggregates.iter().enumerate() {
        let merge = Merge::of(aggregate);
        let term = match merge {
            Merge::Least | Merge::Greatest => writer.term(&aggregate.argument)?,
            _ => writer.unordered_term(&aggregate.argument)?,
        };
        let extreme = |held| format!("Extreme<{held}, {}, {}>", merge == Merge::Greatest, is_signed(aggregate));
        let (kind, value) = match (merge, class(&aggregate.state_type)?) {
            (Merge::Count, _) => ("Count".to_owned(), "0".to_owned()),
            (Merge::IntegerSum | Merge::FloatSum, _) => (format!("{merge:?}"), format!("v{term}")),
            (_, Class::Float { .. }) => (extreme("i64"), format!("total_order(v{term})")),
            (_, other) => (extreme(held_as(other)), format!("v{term}")),
        };
        if merge == Merge::IntegerSum
            && matches!(aggregate.argument.data_type(writer.schema), DataType::Decimal128(29.., _))
        {
            writer.line(format!("needs_cpu |= ok{term} && !is_summable(v{term}, args.rows);"));
        }
        members += &format!("Accumulator<{kind}> a{at};\n");
        writer.line(format!("a{at}.add({value}, ok{term});"));
        visits += &format!("visit(a{at}); ");
    }
    let (body, count) = (writer.take_body(), aggregates.len());
    Ok(format!(
        "struct Aggregates {{
static constexpr bool GROUPED = {grouped};
static constexpr u32 COUNT = {count};
{members}DEVICE void add({PARAMETERS}) {{
{body}}}
template <class Visit> DEVICE void each(Visit visit) {{ {visits}}}
}};
"
    ))
}

impl Program {
    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn plane_count(&self) -> usize {
        self.planes.iter().map(|(_, planes)| planes).sum()
    }

    fn can_read_tiles(&self) -> bool {
        (1..=MAX_PLANES).contains(&self.plane_count())
    }

    /// Queues one of the kernels that this program serves.
    ///
    /// # Safety
    /// `columns` has all the arrays that the step reads, with an element for each row. The arguments but for `slots`
    /// and `status`, and `blocks`, are as the step's source says.
    pub unsafe fn run(
        &self,
        lane: &mut Lane,
        step: QueryStep,
        columns: &BTreeMap<usize, DeviceColumn>,
        blocks: usize,
        args: QueryArgs,
    ) -> pagescan_kernels::Result<()> {
        let kernel = lane.device().query_kernel(step, &self.code)?;
        let slot = |argument: &Argument| {
            Ok(match argument {
                Argument::Column(column) => columns
                    .get(column)
                    .map_or(Slot::default(), |array| Slot { low: array.values.0, high: array.valid.0 }),
                Argument::Literal(Value::Float(value)) => Slot { low: value.to_bits(), high: 0 },
                Argument::Literal(value) => key_slots(lane, std::slice::from_ref(value))?[0],
                Argument::List(values) => {
                    let keys = key_slots(lane, values)?;
                    Slot { low: lane.upload(&keys)?.0, high: keys.len() as u64 }
                }
            })
        };
        let slots = self.arguments.iter().map(slot).collect::<pagescan_kernels::Result<Vec<_>>>()?;
        let slots = lane.upload(&slots)?;
        // SAFETY: the slots are the program's own, and the rest is the caller's promise.
        unsafe { lane.run_query(&kernel, blocks, QueryArgs { slots, ..args }) };
        Ok(())
    }
}

/// Each value's key, or a view of its bytes.
fn key_slots(lane: &mut Lane, values: &[Value]) -> pagescan_kernels::Result<Vec<Slot>> {
    let text: Vec<u8> =
        values.iter().filter(|value| value.key().is_none()).flat_map(|value| value.to_le_bytes(0)).collect();
    let mut next = if text.is_empty() { Ptr::NULL } else { lane.upload(&text)? };
    let slot = |value: &Value| match value {
        Value::Bytes(bytes) => {
            let start = next;
            next = next.plus(bytes.len());
            Slot { low: start.0, high: bytes.len() as u64 }
        }
        _ => bytemuck::cast(value.key().unwrap_or_default()),
    };
    Ok(values.iter().map(slot).collect())
}
