//! Writes a flow as one function, in which each step opens a block within the last.
//!
//! ```text
//! if (filter) {
//!     for (each row in the key's chain) {
//!         if (it is a partner) {
//!             the sink
//! ```

use arrow::datatypes::DataType;
use pagescan_kernels::abi::Cell;
use pagescan_kernels::source::QueryStep;
use pagescan_protocol::expr::Expr;

use super::layout::{Layout, c_type, cell_of};
use super::plan::{Emits, Flow, Plan, Probe, Sink, Source, Stage, Step};
use crate::gpu::query::expr::Writer;
use crate::gpu::query::facts::Facts;
use crate::gpu::query::program::Program;
use crate::task::CpuReason;

/// What a block's shared memory holds beside its list of groups, and what each plane's cursors take of that.
const SHARED_WORDS: usize = 3840;
const PLANE_WORDS: usize = 64;
const MAX_PLANES: usize = SHARED_WORDS / PLANE_WORDS;
/// More for the states of groups would come out of the multiprocessor's cache.
const NEAR_WORDS: usize = 3328;

/// Where a kernel finds its source's rows.
#[derive(Debug, Clone, Copy)]
pub enum Rows {
    /// Or a table.
    Arrays,
    /// With `true`, the files store every column, so all text lies in the cache.
    Tiles(Facts, bool),
}

pub struct Kernel {
    pub step: QueryStep,
    pub program: Program,
    pub builds_text: bool,
}

/// A value as a row holds it.
pub struct Held {
    pub value: String,
    pub ok: String,
    /// Whether it is text that may be gone after the launch.
    pub is_fleeting: bool,
}

pub struct Generator<'a> {
    pub writer: Writer<'a>,
    /// The variables from this one on have text that lasts.
    first_lasting: usize,
    open_blocks: usize,
    names: usize,
}

impl Kernel {
    /// With `copies_text` it keeps no address of any text that it reads, since its tables come and go in parts.
    pub fn new(plan: &Plan, stage: &Stage, flow: &Flow, rows: Rows, copies_text: bool) -> Result<Self, CpuReason> {
        let first_probed = flow.probes().next().map_or(flow.variables.fields().len(), |probe| probe.first);
        let (mut facts, first_lasting) = match (flow.source, rows) {
            (Source::Table(_), _) => (None, 0),
            (_, Rows::Arrays) => (None, first_probed),
            (_, Rows::Tiles(facts, is_stored)) => (Some(facts), if is_stored { 0 } else { first_probed }),
        };
        let first_lasting = if copies_text { usize::MAX } else { first_lasting };
        for variable in first_probed..flow.variables.fields().len() {
            facts.iter_mut().for_each(|facts| facts.note(variable, true, false));
        }
        let mut own =
            Generator { writer: Writer::new(&flow.variables, facts), first_lasting, open_blocks: 0, names: 0 };
        if let Source::Table(table) = flow.source {
            let layout = &plan.stages[table].layout;
            own.writer.line(format!("const u64* source = args.source + (u64)row * {};", layout.words()));
            own.writer.bound.extend((0..layout.columns.len()).map(|at| (at, layout.read(at, "source"))));
            let mark =
                if let Sink::Groups(_) = plan.stages[table].sink { "source[0] & IS_USED" } else { "args.marks[row]" };
            own.writer.bound.insert(layout.columns.len(), (mark.to_owned(), "true".to_owned()));
        }
        let (mut early_planes, mut probes) = (None, 0..);
        for step in &flow.steps {
            match step {
                Step::ScanFilter(filter) if facts.is_none() => own.scan_filter(filter)?,
                Step::ScanFilter(filter) | Step::Filter(filter) => {
                    let term = own.writer.term(filter)?;
                    own.open(format!("if (ok{term} && v{term})"));
                }
                Step::Probe(probe) => own.probe(probes.next().unwrap_or_default(), probe, &plan.stages[probe.table])?,
            }
            // A filter often leaves rows in every line of memory, and a join more rarely.
            if matches!(step, Step::Probe(_)) {
                early_planes.get_or_insert(own.writer.plane_count());
            }
        }
        own.sink(stage, flow, &mut early_planes)?;

        let (planes, body) = (own.writer.plane_count(), own.writer.take_body());
        let mut code = format!(
            "{}DEVICE void consume(const FlowArgs& args, Row row, Thread& self, bool& needs_cpu) {{\n{body}{}}}\n",
            declarations(stage, SHARED_WORDS.saturating_sub(PLANE_WORDS * planes).min(NEAR_WORDS)),
            "}".repeat(own.open_blocks),
        );
        let step = match rows {
            Rows::Arrays => QueryStep::FlowArrays,
            Rows::Tiles(..) if !(1..=MAX_PLANES).contains(&planes) => return Err(CpuReason::TooManyTerms(MAX_PLANES)),
            Rows::Tiles(..) => {
                code +=
                    &format!("constexpr u32 PLANES = {planes}, EARLY_PLANES = {};\n", early_planes.unwrap_or(planes));
                QueryStep::FlowTiles
            }
        };
        Ok(Self { step, builds_text: own.writer.builds_text, program: Program::of(code, own.writer, Vec::new()) })
    }
}

/// The constants of a kernel whose blocks have this many words of shared memory for states. See `near.cuh`.
fn declarations(stage: &Stage, room: usize) -> String {
    let (layout, keys) = (&stage.layout, if let Sink::Groups(keys) = stage.sink { keys } else { 0 });
    // Without keys, a warp's atomics lie side by side anyway.
    let first = layout.columns.get(keys).filter(|_| keys > 0).map_or(layout.words(), |column| column.word);
    let folds = String::from_iter(layout.folds.iter().map(|&fold| format!("\\{fold:o}")));
    format!(
        "constexpr bool LISTS_GROUPS = {};\nusing Near = NearStates<{first}, {}, {room}>;\n\
         DEVICE u32 fold_of(u32 word) {{ return \"{folds}\"[word]; }}\n",
        keys > 0,
        layout.words(),
    )
}

/// The hash of some keys, before it is finished. `index_rows` computes the same.
pub fn hash_of(keys: &[Held]) -> String {
    keys.iter().fold("(u64)0".to_owned(), |hash, key| format!("mix_value({hash}, {})", key.value))
}

/// Whether the row at `row` has these keys' values in these columns.
pub fn holds(layout: &Layout, columns: impl Iterator<Item = usize>, keys: &[Held], row: &str) -> String {
    let one = |(at, key): (usize, &Held)| format!(" && holds({row} + {}, {})", layout.columns[at].word, key.value);
    columns.zip(keys).map(one).collect()
}

impl Generator<'_> {
    /// The rest of the flow goes within this statement's block.
    pub fn open(&mut self, statement: String) {
        self.writer.line(statement + " {");
        self.open_blocks += 1;
    }

    pub fn held(&mut self, expr: &Expr) -> Result<Held, CpuReason> {
        let (term, cell) = (self.writer.term(expr)?, cell_of(&expr.data_type(self.writer.schema))?);
        let kind = c_type(cell);
        let value = match cell {
            Cell::Signed if self.writer.held(expr)? == "i128" => format!("narrowed<i64>(v{term}, needs_cpu)"),
            _ => format!("({kind})v{term}"),
        };
        self.names += 1;
        let name = format!("c{}", self.names);
        self.writer.line(format!("const {kind} {name} = ok{term} ? {value} : {kind}();"));
        let lasts = matches!(expr, Expr::Column(at) if *at >= self.first_lasting);
        Ok(Held { value: name, ok: format!("ok{term}"), is_fleeting: cell == Cell::Text && !lasts })
    }

    pub fn key(&mut self, expr: &Expr) -> Result<Held, CpuReason> {
        let held = self.held(expr)?;
        let is_float = matches!(expr.data_type(self.writer.schema), DataType::Float32 | DataType::Float64);
        Ok(if is_float { Held { value: format!("one_zero({})", held.value), ..held } } else { held })
    }

    pub fn within_part(&mut self, part: &str, keys: &[Held]) {
        self.open(format!("if (is_in({part}, [&] {{ return {}; }}))", hash_of(keys)));
    }

    /// Sets `name` to whether the condition is true, where `guard` holds. Its terms end with that block.
    fn decide(&mut self, guard: &str, name: &str, condition: &Expr) -> Result<(), CpuReason> {
        self.writer.line(format!("if ({guard}) {{"));
        let term = self.writer.within_block(|writer| writer.term(condition))?;
        self.writer.line(format!("{name} = ok{term} && v{term};\n}}"));
        Ok(())
    }

    fn scan_filter(&mut self, filter: &Expr) -> Result<(), CpuReason> {
        self.writer.line("bool passes = true;".to_owned());
        self.decide("!args.filtered", "passes", filter)?;
        self.open("if (passes)".to_owned());
        Ok(())
    }

    /// `number` counts the flow's probes.
    fn probe(&mut self, number: usize, probe: &Probe, build: &Stage) -> Result<(), CpuReason> {
        let Sink::Indexed { keys: columns, nulls_match, .. } = &build.sink else {
            unreachable!("the planner probes only tables that it has given an index")
        };
        let keys = probe.keys.iter().map(|key| self.key(key)).collect::<Result<Vec<_>, _>>()?;
        let [index, at, row, found, any, scratch] =
            ["index", "at", "partner", "found", "any", "scratch"].map(|name| format!("{name}{number}"));
        if build.can_be_divided() {
            self.within_part(&format!("args.joins[{number}].part"), &keys);
        }
        let layout = &build.layout;
        let mut same = holds(layout, columns.iter().copied(), &keys, &row);
        let mut known = String::new();
        for (column, key) in columns.iter().zip(&keys) {
            match nulls_match {
                true => same += &format!(" && is_set({row}, {column}) == {}", key.ok),
                false => known += &format!(" && {}", key.ok),
            }
        }
        let word = match (&columns[..], &keys[..]) {
            (&[column], [key]) if layout.columns[column].cell == Cell::Signed => key.value.as_str(),
            _ => "0",
        };
        self.writer.line(format!(
            "const JoinIndex& {index} = args.joins[{number}];\n\
             u32 {at} = true{known} ? first_in_chain({index}, {word}, [&] {{ return {}; }}) : 0;\n\
             const u32 {scratch} = self.scratch_used;\nbool {found} = false, {any} = false;",
            hash_of(&keys)
        ));
        for column in 0..layout.columns.len() {
            let (value, ok) = layout.read(column, &row);
            let read = match probe.emits {
                Emits::EachPairOrAlone => (
                    format!("{found} ? {value} : {}()", c_type(layout.columns[column].cell)),
                    format!("{found} && {ok}"),
                ),
                _ => (value, ok),
            };
            self.writer.bound.insert(probe.first + column, read);
        }
        self.writer.bound.insert(probe.first + layout.columns.len(), (found.clone(), "true".to_owned()));

        let (next, follows) = (format!("{at} = next_in_chain({index}, {at})"), format!("self.follows_link({scratch})"));
        let each = match probe.emits {
            Emits::EachPair | Emits::Once => format!("for (; {at} && {follows}; {next})"),
            // It takes one more turn, with no row, if it has found none.
            Emits::EachPairOrAlone => {
                format!("for (; ({at} || !{any}) && {follows}; {at} ? ({next}) : ({any} = true))")
            }
        };
        self.writer.line(format!(
            "#pragma unroll 1\n{each} {{\nconst u64* {row} = {index}.rows + ((u64){at} - 1) * {};\n\
             {found} = {at} && ({index}.span || (true{same}));",
            layout.words()
        ));
        if let Some(condition) = &probe.condition {
            self.decide(&found, &found, condition)?;
        }
        if probe.marks {
            self.writer.line(format!("if ({found}) {index}.marks[{at} - 1] = 1;"));
        }
        match probe.emits {
            Emits::Once => self.writer.line(format!("if ({found}) break;\n}}")),
            Emits::EachPair | Emits::EachPairOrAlone => {
                self.open_blocks += 1;
                self.writer.line(format!("{any} |= {found};"));
                self.open(format!("if ({found} || !{at})"));
            }
        }
        Ok(())
    }
}
