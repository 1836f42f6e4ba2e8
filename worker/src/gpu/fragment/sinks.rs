//! Writes the end of a flow, which adds its columns to a table's rows or groups.

use pagescan_kernels::abi::Cell;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::Order;

use super::generate::{Generator, Held, hash_of, holds};
use super::layout::{Column, Form, Layout};
use super::plan::{Flow, Sink, Stage};
use crate::task::CpuReason;

/// A row of a set of distinct values has a group's number, and a value of up to two words.
pub const SET_WORDS: usize = 3;

impl Held {
    fn lasting(&self) -> String {
        if self.is_fleeting { format!("self.keep({})", self.value) } else { self.value.clone() }
    }
}

/// A word with a bit for each of these columns that has a value.
fn validity<'a>(columns: impl Iterator<Item = (usize, &'a Held)>) -> String {
    columns.fold("(u64)0".to_owned(), |bits, (at, held)| format!("{bits} | (u64){} << {}", held.ok, at % 64))
}

fn puts(layout: &Layout, values: &[Held]) -> String {
    let put = |(column, held): (&Column, &Held)| format!("put(own + {}, {});\n", column.word, held.lasting());
    layout.columns.iter().zip(values).map(put).collect()
}

impl Generator<'_> {
    pub fn sink(&mut self, stage: &Stage, flow: &Flow, early_planes: &mut Option<usize>) -> Result<(), CpuReason> {
        match &stage.sink {
            Sink::Marks => return Ok(()),
            Sink::Groups(keys) => return self.groups(&stage.layout, flow.columns.split_at(*keys)),
            Sink::Sorted { keys, limit: Some(_) } => self.before_threshold(&stage.layout, keys, flow, early_planes)?,
            Sink::Indexed { keys, .. } if stage.can_be_divided() => {
                let keys = keys.iter().map(|&at| self.key(&flow.columns[at])).collect::<Result<Vec<_>, _>>()?;
                self.within_part("args.part", &keys);
            }
            _ => {}
        }
        let values = flow.columns.iter().map(|column| self.held(column)).collect::<Result<Vec<_>, _>>()?;
        self.open(match stage.is_row_for_row() {
            true => format!("if (u64* own = args.target + (u64)row * {})", stage.layout.words()),
            false => format!("if (u64* own = self.append({}))", stage.layout.words()),
        });
        for (word, columns) in values.chunks(64).enumerate() {
            self.writer.line(format!("own[{word}] = {};", validity(columns.iter().enumerate())));
        }
        self.writer.line(puts(&stage.layout, &values));
        Ok(())
    }

    /// Each key is computed only for the rows that those before it have not ruled out.
    fn before_threshold(
        &mut self,
        layout: &Layout,
        keys: &[(usize, Order)],
        flow: &Flow,
        early_planes: &mut Option<usize>,
    ) -> Result<(), CpuReason> {
        self.writer.line("i32 order = args.threshold ? 0 : -1;".to_owned());
        for &(column, Order { descending, nulls_first }) in keys {
            let (Held { value, ok, .. }, (last, has_last)) =
                (self.held(&flow.columns[column])?, layout.read(column, "args.threshold"));
            self.writer.line(format!(
                "if (order == 0) order = sort_order(order_of({value}, {last}), {ok}, {has_last}, {descending}, {nulls_first});"
            ));
            self.open("if (order <= 0)".to_owned());
            early_planes.get_or_insert(self.writer.plane_count());
        }
        self.open("if (order < 0)".to_owned());
        Ok(())
    }

    fn groups(&mut self, layout: &Layout, (keys, arguments): (&[Expr], &[Expr])) -> Result<(), CpuReason> {
        let keys = keys.iter().map(|key| self.key(key)).collect::<Result<Vec<_>, _>>()?;
        let (mut arguments, mut totals) = (arguments.iter(), Vec::new());
        for column in &layout.columns[keys.len()..] {
            let count = if column.form == (Form::Comoment { is_square: false }) { 2 } else { 1 };
            let own = arguments.by_ref().take(count).map(|argument| self.argument(column, argument));
            totals.push((column, own.collect::<Result<Vec<_>, _>>()?));
        }
        let valid_totals = validity((keys.len()..).zip(totals.iter().map(|(_, arguments)| &arguments[0])));
        let words = layout.words();
        self.writer.line(format!("const u64 valid_totals = {valid_totals};"));
        if keys.is_empty() {
            self.writer.line(
                "const Group group = {args.groups[0].rows, 0, false, true};\n\
                 if (valid_totals & ~self.valid_totals) atomicOr(group.row, self.valid_totals |= valid_totals);"
                    .to_owned(),
            );
        } else {
            self.within_part("args.part", &keys);
            self.find_group(layout, &keys);
        }
        self.open("if (group.row)".to_owned());
        self.writer.line(format!("const States<{words}, Near> states(self, args.groups[0], group);"));
        if !keys.is_empty() && totals.iter().any(|(column, _)| column.form != Form::Count) {
            self.writer.line("states.set_valid(valid_totals);".to_owned());
        }
        let mut sets = 1..;
        for (column, arguments) in &totals {
            let is_first =
                if column.is_distinct { sets.next().map(|set| is_first_in_set(set, &arguments[0])) } else { None };
            let (ok, is_first) = (&arguments[0].ok, is_first.unwrap_or_default());
            self.writer.line(format!("if ({ok}{is_first}) {{ {} }}", update(column, arguments)));
        }
        Ok(())
    }

    fn argument(&mut self, total: &Column, expr: &Expr) -> Result<Held, CpuReason> {
        match total.form {
            _ if total.is_distinct => self.key(expr),
            // All NaNs are alike to these.
            Form::Count | Form::Sum => {
                let term = self.writer.unordered_term(expr)?;
                Ok(Held { value: format!("v{term}"), ok: format!("ok{term}"), is_fleeting: false })
            }
            _ => self.held(expr),
        }
    }

    fn find_group(&mut self, layout: &Layout, keys: &[Held]) {
        let (words, all_keys) = (layout.words(), u64::MAX >> (64 - keys.len()));
        let placed = match keys {
            [Held { value, ok, .. }] if layout.columns[0].cell == Cell::Signed => {
                format!("!args.groups[0].slots ? place_group<{words}>(self, args.groups[0], {value}, {ok}, header) : ")
            }
            _ => String::new(),
        };
        let first_state = layout.columns.get(keys.len()).map_or(words, |column| column.word);
        self.writer.line(format!(
            "const u64 valid_keys = {}, header = IS_USED | valid_keys | valid_totals;\n\
             const Group group = {placed}find_group<{words}>(self, args.groups[0], self.known_groups, {} + valid_keys,\n\
             [&](auto* own) {{ return (own[0] & {all_keys}ull) == valid_keys{}; }},\n\
             [&](u64* own) {{\nown[0] = header;\n{}\
             for (u32 word = {first_state}; word < {words}; word++) own[word] = 0;\n}});",
            validity(keys.iter().enumerate()),
            hash_of(keys),
            holds(layout, 0.., keys, "own"),
            puts(layout, keys),
        ));
    }
}

/// A condition that puts the value into a set, and holds if the group did not have it yet.
fn is_first_in_set(set: usize, held: &Held) -> String {
    let (value, lasting) = (&held.value, held.lasting());
    format!(
        " && find_group<{SET_WORDS}>(self, args.groups[{set}], nullptr, mix_value(mix(0, group.number), {value}),\n\
         [&](auto* own) {{ return own[0] == group.number && holds(own + 1, {value}); }},\n\
         [&](u64* own) {{ own[0] = group.number; put(own + 1, {lasting}); }}).is_new"
    )
}

/// The statements that add one row to a total. The two arguments of a comoment are null together.
fn update(&Column { cell, form, word, .. }: &Column, arguments: &[Held]) -> String {
    let Held { value, is_fleeting, .. } = &arguments[0];
    match (form, cell) {
        (Form::Value | Form::Count, _) => format!("states.count({word});"),
        (Form::Sum, Cell::Double) => format!("states.add({word}, {value});"),
        (Form::Sum, _) => format!("states.add_exactly({word}, {value}, needs_cpu);"),
        (Form::Extreme { greatest }, Cell::Text) => {
            format!("states.extend_text<{greatest}, {is_fleeting}>(self, {word}, {value});")
        }
        (Form::Extreme { greatest }, Cell::Wide) => {
            format!("needs_cpu |= !is_small({value}); states.extend<{greatest}>({word}, sortable({value}));")
        }
        (Form::Extreme { greatest }, _) => format!("states.extend<{greatest}>({word}, sortable({value}));"),
        (Form::Comoment { .. }, _) => {
            let [x, y, count, x_sum, y_sum, products] = std::array::from_fn(|at| word + at);
            let second = match arguments.get(1) {
                Some(other) => format!("states.from_origin({y}, {}, needs_cpu); states.add({y_sum}, y)", other.value),
                None => "x".to_owned(),
            };
            format!(
                "const double x = states.from_origin({x}, {value}, needs_cpu), y = {second};\n\
                 states.count({count}); states.add({x_sum}, x); states.add({products}, x * y);"
            )
        }
    }
}
