//! Writes the functions and structs that the query kernels need: the filter, the keys and the aggregates.

use arrow::datatypes::DataType;
use pagescan_format::types::Class;
use pagescan_protocol::expr::{Aggregate, Expr};

use super::expr::{Writer, class, held_as};
use crate::task::CpuReason;
use crate::task::partial::Merge;

/// Under 2^31 values of this many bits add up within 128.
const SUMMABLE_BITS: u32 = 96;

const PARAMETERS: &str = "const QueryArgs& args, Row row, bool& needs_cpu";

pub fn passes(writer: &mut Writer<'_>, filter: Option<&Expr>) -> Result<String, CpuReason> {
    let term = filter.map(|filter| writer.term(filter)).transpose()?;
    let verdict = term.map_or("true".to_owned(), |term| format!("ok{term} && v{term}"));
    Ok(format!("DEVICE bool passes({PARAMETERS}) {{\n{}return {verdict};\n}}\n", writer.take_body()))
}

pub fn keys(writer: &mut Writer<'_>, keys: &[Expr]) -> Result<String, CpuReason> {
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

/// Words that tell the keys of one segment's rows apart, for less than the keys cost. Returns their number too.
pub fn identity(writer: &mut Writer<'_>, keys: &[Expr]) -> Result<(String, usize), CpuReason> {
    let mut words = Vec::new();
    for key in keys {
        let term = writer.term(key)?;
        let split = |value: String, count: u32| Vec::from_iter((0..count).map(|at| format!("{value} >> {}", 32 * at)));
        let own = match (class(&key.data_type(writer.schema))?, key) {
            (Class::Bytes, Expr::Column(column)) => vec![format!("column_entry<{}>(row)", writer.plane(*column))],
            (Class::Bytes, _) => [split(format!("(u64)v{term}.data"), 2), vec![format!("v{term}.length")]].concat(),
            (Class::Float { .. }, _) => split(format!("total_order(v{term})"), 2),
            _ => split(format!("(i128)v{term}"), writer.ranges.bits(key).map_or(1, |bits| bits.div_ceil(32))),
        };
        words.extend(own.into_iter().map(|word| format!("ok{term} ? (u32)({word}) : 0")));
        words.extend((!writer.ranges.is_never_null(key)).then(|| format!("ok{term}")));
    }
    words.iter().enumerate().for_each(|(at, word)| writer.line(format!("words[{at}] = {word};")));
    let (body, count) = (writer.take_body(), words.len());
    Ok((
        format!(
            "struct Identity {{\nu32 words[{count}];\nIdentity() = default;\nDEVICE Identity({PARAMETERS}) {{\n{body}}}\n}};\n"
        ),
        count,
    ))
}

/// Aggregates that keep the same share an accumulator, and a count takes that of any with the same nulls. So it also
/// returns each aggregate's accumulator.
pub fn aggregates(
    writer: &mut Writer<'_>,
    aggregates: &[Aggregate],
    grouped: bool,
) -> Result<(String, Vec<usize>), CpuReason> {
    // Each with its kind, its term, and whether that is never null.
    let (mut accumulators, mut own) = (Vec::<(String, usize, bool)>::new(), vec![0; aggregates.len()]);
    let mut order = Vec::from_iter(aggregates.iter().enumerate());
    order.sort_by_key(|(_, aggregate)| Merge::of(aggregate) == Merge::Count);
    for (at, aggregate) in order {
        let (merge, argument) = (Merge::of(aggregate), &aggregate.argument);
        let term = match merge {
            Merge::Least | Merge::Greatest => writer.term(argument)?,
            _ => writer.unordered_term(argument)?,
        };
        let (bits, is_never_null) =
            (writer.ranges.bits(argument).unwrap_or(u32::MAX), writer.ranges.is_never_null(argument));
        let extreme = |held| format!("Extreme<{held}, {}, {}>", merge == Merge::Greatest, is_signed(aggregate));
        let (kind, value) = match (merge, class(&aggregate.state_type)?) {
            (Merge::Count, _) => ("Count".to_owned(), "0".to_owned()),
            (Merge::IntegerSum, _) if bits <= 32 => ("SmallSum".to_owned(), format!("v{term}")),
            (Merge::IntegerSum | Merge::FloatSum, _) => (format!("{merge:?}"), format!("v{term}")),
            (_, Class::Float { .. }) => (extreme("i64"), format!("total_order(v{term})")),
            _ => (extreme(writer.held(argument)?), format!("v{term}")),
        };
        let serves = |(other, of, also_never_null): &(String, usize, bool)| match merge {
            Merge::Count => *of == term || (is_never_null && *also_never_null),
            _ => *of == term && *other == kind,
        };
        own[at] = accumulators.iter().position(serves).unwrap_or(accumulators.len());
        if own[at] < accumulators.len() {
            continue;
        }
        let has_many_digits = matches!(argument.data_type(writer.schema), DataType::Decimal128(29.., _));
        if merge == Merge::IntegerSum && has_many_digits && bits > SUMMABLE_BITS {
            writer.line(format!("needs_cpu |= ok{term} && !is_summable(v{term}, args.rows);"));
        }
        writer.line(format!("a{}.add({value}, ok{term});", own[at]));
        accumulators.push((kind, term, is_never_null));
    }
    let members = String::from_iter(
        accumulators.iter().enumerate().map(|(at, (kind, ..))| format!("Accumulator<{kind}> a{at};\n")),
    );
    let visits = String::from_iter((0..accumulators.len()).map(|at| format!("visit(a{at}); ")));
    let (body, count) = (writer.take_body(), accumulators.len());
    let code = format!(
        "struct Aggregates {{
static constexpr bool GROUPED = {grouped};
static constexpr u32 COUNT = {count};
{members}DEVICE void add({PARAMETERS}) {{
{body}}}
template <class Visit> DEVICE void each(Visit visit) {{ {visits}}}
}};
"
    );
    Ok((code, own))
}
