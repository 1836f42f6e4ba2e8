//! Writes the kernel for a scan's filter and aggregates. Literals and lists are arguments, never source, so
//! queries of one shape share a kernel, and users' text is never compiled.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Ptr, Slot};
use pagescan_shared::expr::{Aggregate, Expr, Function, Operator};
use pagescan_shared::like;
use pagescan_shared::types::{Class, Widening};
use pagescan_shared::value::Value;
use pagescan_shared::work::{Output, ScanSpec};

use super::batch::DeviceColumn;
use super::layout::{Purpose, element_bytes};

/// Compiling takes seconds beyond this.
const MOST_TERMS: usize = 2000;

enum Argument {
    Column(usize),
    Literal(Value),
    List(Arc<[Value]>),
}

/// The kernel writes a mask of the rows that pass or, for aggregates, each block's partial states.
pub struct Program {
    pub code: String,
    arguments: Vec<Argument>,
}

/// The kernels that a scan may need. Each is compiled when it is first used.
pub struct Programs {
    /// The filter alone.
    pub mask: Option<Program>,
    /// The filter and the aggregates.
    pub fused: Option<Program>,
    /// The aggregates alone, for rows that have passed the filter.
    pub after_mask: Option<Program>,
}

impl Programs {
    /// An error is why the CPU must do the scan.
    pub fn generate(spec: &ScanSpec) -> Result<Self, String> {
        let (schema, filter) = (&spec.columns, spec.filter.as_ref());
        let aggregates =
            if let Output::Aggregates(aggregates) = &spec.output { Some(aggregates.as_slice()) } else { None };
        Ok(Self {
            mask: Program::generate(schema, filter, None)?,
            fused: aggregates.map_or(Ok(None), |_| Program::generate(schema, filter, aggregates))?,
            after_mask: Program::generate(schema, None, aggregates)?,
        })
    }
}

impl Program {
    /// `None` if there is nothing to compute.
    fn generate(
        schema: &Schema,
        filter: Option<&Expr>,
        aggregates: Option<&[Aggregate]>,
    ) -> Result<Option<Self>, String> {
        let mut writer =
            Writer { schema, body: String::new(), arguments: Vec::new(), terms: 0, columns: HashMap::new() };
        let keep = filter.map(|filter| writer.term(filter)).transpose()?;
        let keep = keep.map(|keep| format!("ok{keep} && v{keep}"));
        let code = match (aggregates, keep) {
            (None, None) => return Ok(None),
            (None, Some(keep)) => mask_kernel(&writer.body, &keep),
            (Some(aggregates), keep) => {
                writer.line(format!("if (!({})) continue;", keep.as_deref().unwrap_or("true")));
                writer.aggregate_kernel(aggregates)?
            }
        };
        Ok(Some(Self { code, arguments: writer.arguments }))
    }

    /// The kernel's arguments for one batch.
    pub fn slots(
        &self,
        lane: &mut Lane,
        columns: &BTreeMap<usize, DeviceColumn>,
    ) -> pagescan_kernels::Result<Vec<Slot>> {
        let slot = |argument: &Argument| {
            Ok(match argument {
                Argument::Column(column) => Slot { low: columns[column].values.0, high: columns[column].valid.0 },
                Argument::Literal(Value::Float(value)) => Slot { low: value.to_bits(), high: 0 },
                Argument::Literal(value) => key_slots(lane, std::slice::from_ref(value))?[0],
                Argument::List(values) => {
                    let keys = key_slots(lane, values)?;
                    Slot { low: lane.upload(&keys)?.0, high: keys.len() as u64 }
                }
            })
        };
        self.arguments.iter().map(slot).collect()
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

fn mask_kernel(body: &str, keep: &str) -> String {
    format!(
        "KERNEL(query, QueryArgs) {{
if (already_failed(args.status)) return;
const u32 row = blockIdx.x * THREADS + threadIdx.x;
bool keep = false, overflow = false;
if (row < args.rows) {{
{body}keep = {keep};
}}
const u32 word = __ballot_sync(ALL_LANES, keep);
if (row < args.rows && row % WARP == 0) ((u32*)args.output)[row / WARP] = word;
if (overflow) report(args.status, 0, Fault::Overflow);
}}
"
    )
}

/// Term N of the code is the value `vN`, which counts only if `okN`. A null's value is zero or empty.
struct Writer<'a> {
    schema: &'a Schema,
    body: String,
    arguments: Vec<Argument>,
    terms: usize,
    columns: HashMap<usize, usize>,
}

fn class(data_type: &DataType) -> Result<Class, String> {
    Class::of(data_type).ok_or_else(|| format!("expression of type {data_type}"))
}

/// The C type that terms of a class are held in.
fn held_as(class: Class) -> &'static str {
    match class {
        Class::Bool => "bool",
        Class::Int { bytes: 16, .. } | Class::Int { bytes: 8, signed: false } => "i128",
        Class::Int { .. } => "i64",
        Class::Float { .. } => "double",
        Class::Bytes => "View",
    }
}

fn integer_type(bytes: u32, signed: bool) -> String {
    format!("{}{}", if signed { 'i' } else { 'u' }, 8 * bytes)
}

/// What `in_list` and comparisons of numbers order a term by.
fn key(class: Class, term: usize) -> String {
    match class {
        Class::Float { .. } => format!("float_key(v{term})"),
        _ => format!("v{term}"),
    }
}

impl Writer<'_> {
    fn line(&mut self, line: String) {
        self.body.push_str(&line);
        self.body.push('\n');
    }

    fn slot(&mut self, argument: Argument) -> String {
        self.arguments.push(argument);
        format!("args.slots[{}]", self.arguments.len() - 1)
    }

    fn aggregate_kernel(&mut self, aggregates: &[Aggregate]) -> Result<String, String> {
        let (mut declared, mut finished, count) = (String::new(), String::new(), aggregates.len());
        for (at, aggregate) in aggregates.iter().enumerate() {
            let term = self.term(&aggregate.argument)?;
            let (accumulator, value) = match aggregate.function {
                Function::Count => ("i128, Sum", "0".to_owned()),
                Function::Sum if aggregate.state_type.is_floating() => ("double, Sum", format!("v{term}")),
                Function::Sum => ("i128, Sum", format!("v{term}")),
                Function::Min => ("i128, Least", format!("v{term}")),
                Function::Max => ("i128, Greatest", format!("v{term}")),
            };
            declared += &format!("Accumulator<{accumulator}> a{at};\n");
            self.line(format!("a{at}.add({value}, ok{term});"));
            finished += &format!("a{at}.finish(reduce, ((Partial*)args.output)[blockIdx.x * {count} + {at}]);\n");
        }
        let body = &self.body;
        Ok(format!(
            "KERNEL(query, QueryArgs) {{
SHARED ReduceState reduce;
if (already_failed(args.status)) return;
bool overflow = false;
{declared}for (u32 row = blockIdx.x * THREADS + threadIdx.x; row < args.rows; row += gridDim.x * THREADS) {{
{body}}}
{finished}if (overflow) report(args.status, 0, Fault::Overflow);
}}
"
        ))
    }

    /// Writes the code for an expression, and returns its term's number.
    fn term(&mut self, expr: &Expr) -> Result<usize, String> {
        if let Expr::Column(column) = expr
            && let Some(&term) = self.columns.get(column)
        {
            return Ok(term);
        }
        let data_type = expr.data_type(self.schema);
        let (value, ok) = self.value_and_validity(expr, &data_type)?;
        let term = self.terms;
        self.terms += 1;
        if self.terms > MOST_TERMS {
            return Err(format!("expression of over {MOST_TERMS} terms"));
        }
        self.line(format!("const {} v{term} = {value}; const bool ok{term} = {ok};", held_as(class(&data_type)?)));
        if let Expr::Column(column) = expr {
            self.columns.insert(*column, term);
        }
        Ok(term)
    }

    fn value_and_validity(&mut self, expr: &Expr, data_type: &DataType) -> Result<(String, String), String> {
        let own = class(data_type)?;
        let always = || "true".to_owned();
        Ok(match expr {
            Expr::Column(column) => {
                let slot = self.slot(Argument::Column(*column));
                let load = |stored: &str| format!("column_value<{stored}>({slot}, row)");
                let value = match own {
                    Class::Bool => load("u8"),
                    Class::Int { bytes, signed } => {
                        load(&integer_type(element_bytes(data_type, Purpose::Compute).unwrap_or(bytes), signed))
                    }
                    Class::Float { bytes: 4 } => format!("widen_float({})", load("u32")),
                    Class::Float { .. } | Class::Bytes => load(held_as(own)),
                };
                (value, format!("column_valid({slot}, row)"))
            }
            Expr::Literal(None, _) => ("{}".to_owned(), "false".to_owned()),
            Expr::Literal(Some(value), _) => {
                let slot = self.slot(Argument::Literal(value.clone()));
                let value = match own {
                    Class::Bool | Class::Int { .. } => format!("({})slot_int({slot})", held_as(own)),
                    Class::Float { .. } => format!("slot_float({slot})"),
                    Class::Bytes => format!("slot_bytes({slot})"),
                };
                (value, always())
            }
            Expr::Widen(operand, _) => {
                let (from, term) = (operand.data_type(self.schema), self.term(operand)?);
                let value = match Widening::between(&from, data_type) {
                    Some(Widening::Scale(factor)) => self.scaled(term, factor),
                    Some(Widening::Double) if from == DataType::UInt64 => format!("(double)(u64)v{term}"),
                    Some(Widening::Same | Widening::Double) => format!("({})v{term}", held_as(own)),
                    Some(Widening::Unit(_)) | None => return Err(format!("cast from {from} to {data_type}")),
                };
                (value, format!("ok{term}"))
            }
            Expr::Compare(comparison, left, right) => {
                let compared = class(&left.data_type(self.schema))?;
                let (left, right) = (self.term(left)?, self.term(right)?);
                let sign = comparison.symbol();
                let value = match compared {
                    Class::Bytes => format!("compare_bytes(v{left}, v{right}) {sign} 0"),
                    _ => format!("{} {sign} {}", key(compared, left), key(compared, right)),
                };
                (value, format!("ok{left} && ok{right}"))
            }
            Expr::In { operand, values, has_null } => {
                let (listed, term) = (class(&operand.data_type(self.schema))?, self.term(operand)?);
                let found = format!("in_list({}, {})", self.slot(Argument::List(values.clone())), key(listed, term));
                (found, if *has_null { format!("ok{term} && v{}", self.terms) } else { format!("ok{term}") })
            }
            Expr::Like(operand, pattern) => {
                let tokens = Value::Bytes(bytemuck::cast_slice(&like::tokens(pattern)).to_vec().into());
                let (term, slot) = (self.term(operand)?, self.slot(Argument::Literal(tokens)));
                (format!("like(v{term}, {slot})"), format!("ok{term}"))
            }
            Expr::IsNull(operand) => (format!("!ok{}", self.term(operand)?), always()),
            Expr::Not(operand) => {
                let term = self.term(operand)?;
                (format!("!v{term}"), format!("ok{term}"))
            }
            // One false term decides an AND, and one true term an OR, whatever nulls there are.
            Expr::And(operands) | Expr::Or(operands) => {
                let not = if matches!(expr, Expr::And(_)) { "!" } else { "" };
                let terms = operands.iter().map(|operand| self.term(operand)).collect::<Result<Vec<_>, _>>()?;
                let decided: String = terms.iter().map(|term| format!(" || (ok{term} && {not}v{term})")).collect();
                let known: String = terms.iter().map(|term| format!(" && ok{term}")).collect();
                (format!("{not}(false{decided})"), format!("{not}v{} || (true{known})", self.terms))
            }
            Expr::Arithmetic(operator, left, right, _) => self.arithmetic(*operator, left, right, data_type)?,
            Expr::Length(operand) => {
                let term = self.term(operand)?;
                (format!("characters(v{term})"), format!("ok{term}"))
            }
        })
    }

    fn scaled(&mut self, term: usize, factor: i128) -> String {
        if factor == 1 {
            return format!("v{term}");
        }
        format!("decimal_multiply(v{term}, slot_int({}), overflow)", self.slot(Argument::Literal(Value::Int(factor))))
    }

    fn arithmetic(
        &mut self,
        operator: Operator,
        left: &Expr,
        right: &Expr,
        result: &DataType,
    ) -> Result<(String, String), String> {
        let types = (left.data_type(self.schema), right.data_type(self.schema));
        let (left, right) = (self.term(left)?, self.term(right)?);
        let (sign, name) = (operator.symbol(), format!("{operator:?}").to_lowercase());
        let value = match (types, class(result)?) {
            ((DataType::Decimal128(_, left_scale), DataType::Decimal128(_, right_scale)), _) => {
                let factor = |scale: i8| match operator {
                    Operator::Multiply => Ok(1),
                    _ => {
                        10_i128.checked_pow(left_scale.max(right_scale).abs_diff(scale).into()).ok_or("decimal scales")
                    }
                };
                let (left, right) = (self.scaled(left, factor(left_scale)?), self.scaled(right, factor(right_scale)?));
                format!("decimal_{name}({left}, {right}, overflow)")
            }
            (_, Class::Int { bytes, signed }) => {
                format!("({})((u64)v{left} {sign} (u64)v{right})", integer_type(bytes, signed))
            }
            (_, Class::Float { bytes: 4 }) => format!("(float)v{left} {sign} (float)v{right}"),
            _ => format!("v{left} {sign} v{right}"),
        };
        Ok((value, format!("ok{left} && ok{right}")))
    }
}
