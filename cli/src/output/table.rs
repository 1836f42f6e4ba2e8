//! Results as aligned tables.

use std::collections::VecDeque;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use pagescan_server::display::{counted, escaped, escaped_lines, grouped};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::cells::{Cells, Style};

/// Aligning needs all rows at hand, so a longer result is printed as several tables.
const ROWS_AT_ONCE: usize = 10_000;
/// Columns are left out before text is cut shorter than this. A type's name never asks for more.
const NARROWEST_TEXT: usize = 18;
/// Where nothing is cut, a longer value sticks out, rather than pad every other row.
const WIDEST_PADDING: usize = 500;
/// A column's border and margins.
const FRAME: usize = 3;

/// How much of a result to show. By default, all.
#[derive(Clone, Copy, Default)]
pub struct TableLimits {
    pub width: Option<usize>,
    pub rows: Option<usize>,
}

pub struct Table {
    schema: SchemaRef,
    limits: TableLimits,
    /// With a limit on rows, the first half of them and the last.
    first: Vec<Vec<String>>,
    last: VecDeque<Vec<String>>,
    rows: u64,
}

/// `column` is `None` for the one that stands for those left out.
struct Slot {
    column: Option<usize>,
    width: usize,
}

impl Table {
    pub fn new(schema: SchemaRef, limits: TableLimits) -> Self {
        Self { schema, limits, first: Vec::new(), last: VecDeque::new(), rows: 0 }
    }

    /// Returns what can be printed already.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<String> {
        let (columns, is_a_plan) = (Cells::of_batch(batch, Style::Bare)?, self.is_a_plan());
        let cell = |column: &Cells<'_>, row: usize| {
            let mut text = String::new();
            column.write(row, &mut text).map(|()| if is_a_plan { plan_lines(&text) } else { escaped(&text) })
        };
        let cells = |row: usize| columns.iter().map(|column| cell(column, row)).collect::<Result<Vec<_>>>();
        self.rows += batch.num_rows() as u64;
        let (first, last) = self.limits.rows.map_or((usize::MAX, 0), |rows| (rows.div_ceil(2), rows / 2));
        let taken = batch.num_rows().min(first - self.first.len());
        for row in 0..taken {
            self.first.push(cells(row)?);
        }
        for row in taken.max(batch.num_rows().saturating_sub(last))..batch.num_rows() {
            self.last.push_back(cells(row)?);
        }
        self.last.drain(..self.last.len().saturating_sub(last));
        if self.limits.rows.is_some() || self.first.len() < ROWS_AT_ONCE {
            return Ok(String::new());
        }
        let text = self.draw();
        self.first.clear();
        Ok(text)
    }

    pub fn finish(self) -> String {
        if self.first.is_empty() && self.rows > 0 { String::new() } else { self.draw() }
    }

    /// `EXPLAIN` gives long lines that are meant to be read whole.
    fn is_a_plan(&self) -> bool {
        let fields = self.schema.fields();
        fields.iter().map(|field| field.name().as_str()).eq(["plan_type", "plan"])
            && fields.iter().all(|field| field.data_type().is_string())
    }

    fn draw_plan(&self) -> String {
        let step = |row: &Vec<String>| format!("{}\n  {}\n", row[0], row[1]);
        let (first, last): (String, String) =
            (self.first.iter().map(step).collect(), self.last.iter().map(step).collect());
        match self.hidden_rows() {
            None => first + &last,
            Some(hidden) => format!("{first}⋮\n{last}Showing {hidden}.\n"),
        }
    }

    /// If some rows are left out, how many are not.
    fn hidden_rows(&self) -> Option<String> {
        let shown = (self.first.len() + self.last.len()) as u64;
        (self.limits.rows.is_some() && shown < self.rows)
            .then(|| format!("{} of {}", grouped(shown), counted(self.rows, "row")))
    }

    /// The least width that a column can be given, and the width at which nothing is cut.
    fn widths(&self, column: usize) -> (usize, usize) {
        let field = self.schema.field(column);
        let cells = self.first.iter().chain(&self.last).map(|row| row[column].width()).max().unwrap_or(0);
        let full = cells.max(escaped(field.name()).width()).max(type_name(field.data_type()).width());
        let is_one_word = field.data_type().is_numeric() || field.data_type().is_temporal();
        (full.min(NARROWEST_TEXT).max(if is_one_word { cells } else { 0 }), full)
    }

    /// Where they do not fit, it cuts text, and then leaves out columns from the middle.
    fn slots(&self) -> Vec<Slot> {
        let widths = Vec::from_iter((0..self.schema.fields().len()).map(|column| self.widths(column)));
        let slot = |column: usize, width: usize| Slot { column: Some(column), width };
        let Some(room) = self.limits.width else {
            return widths.iter().enumerate().map(|(at, &(_, full))| slot(at, full.min(WIDEST_PADDING))).collect();
        };
        let mut slots = Vec::from_iter(widths.iter().enumerate().map(|(at, &(least, _))| slot(at, least)));
        let mut used = 1 + slots.iter().map(|slot| slot.width + FRAME).sum::<usize>();
        if used > room && slots.len() > 1 {
            used += 1 + FRAME;
            while used > room && slots.len() > 1 {
                used -= slots.remove(slots.len() / 2).width + FRAME;
            }
            slots.insert(slots.len().div_ceil(2), Slot { column: None, width: 1 });
        }
        slots[0].width = slots[0].width.saturating_sub(used.saturating_sub(room)).max(1);
        for _ in used..room {
            let is_cut = |slot: &&mut Slot| slot.column.is_some_and(|column| slot.width < widths[column].1);
            slots.iter_mut().filter(is_cut).min_by_key(|slot| slot.width).into_iter().for_each(|slot| slot.width += 1);
        }
        slots
    }

    fn draw(&self) -> String {
        if self.is_a_plan() {
            return self.draw_plan();
        }
        let (slots, fields) = (self.slots(), self.schema.fields());
        let rule = |left: char, joint: &str, right: char| {
            format!(
                "{left}{}{right}\n",
                Vec::from_iter(slots.iter().map(|slot| "─".repeat(slot.width + 2))).join(joint)
            )
        };
        let line = |text_of: &dyn Fn(usize) -> String| {
            let cell = |slot: &Slot| {
                let Some(column) = slot.column else { return "│ … ".to_owned() };
                let text = if self.limits.width.is_some() { cut(text_of(column), slot.width) } else { text_of(column) };
                let padding = " ".repeat(slot.width.saturating_sub(text.width()));
                match fields[column].data_type().is_numeric() {
                    true => format!("│ {padding}{text} "),
                    false => format!("│ {text}{padding} "),
                }
            };
            slots.iter().map(cell).collect::<String>() + "│\n"
        };
        let hidden_rows = self.hidden_rows();

        let mut text = rule('┌', "┬", '┐') + &line(&|column| escaped(fields[column].name()));
        text += &line(&|column| type_name(fields[column].data_type()));
        text.extend((self.rows > 0).then(|| rule('├', "┼", '┤')));
        text.extend(self.first.iter().map(|row| line(&|column| row[column].clone())));
        text.extend(hidden_rows.is_some().then(|| line(&|_| "⋮".to_owned())));
        text.extend(self.last.iter().map(|row| line(&|column| row[column].clone())));
        text += &rule('└', "┴", '┘');

        let columns = slots.iter().filter(|slot| slot.column.is_some()).count();
        let hidden = [
            hidden_rows,
            (columns < fields.len()).then(|| format!("{columns} of {}", counted(fields.len() as u64, "column"))),
        ];
        let hidden = Vec::from_iter(hidden.into_iter().flatten());
        text.extend((!hidden.is_empty()).then(|| format!("Showing {}.\n", hidden.join(" and "))));
        text
    }
}

fn plan_lines(plan: &str) -> String {
    escaped_lines(plan.trim_end(), "\n  ")
}

fn type_name(data_type: &DataType) -> String {
    let name = escaped(&data_type.to_string());
    match name.split_once('(') {
        Some((kind, _)) if name.width() > NARROWEST_TEXT => kind.to_owned(),
        _ => name,
    }
}

fn cut(text: String, width: usize) -> String {
    if text.width() <= width {
        return text;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    // A run of marks without width must end too.
    let mut kept: String = text.chars().take(8 * width).take_while(fits).collect();
    // Some sequences are wider than their characters.
    while kept.width() >= width {
        kept.pop();
    }
    kept + "…"
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    fn drawn(batch: &RecordBatch, limits: TableLimits) -> String {
        let mut table = Table::new(batch.schema(), limits);
        let pieces = (0..batch.num_rows()).step_by(3).map(|row| batch.slice(row, 3.min(batch.num_rows() - row)));
        pieces.map(|piece| table.push(&piece).unwrap()).collect::<String>() + &table.finish()
    }

    fn batch(texts: &[&str], copies: usize) -> RecordBatch {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values((0..texts.len() as i64).map(|row| row * 7)));
        let texts: ArrayRef = Arc::new(StringArray::from(texts.to_vec()));
        let columns =
            (0..copies).flat_map(|at| [(format!("n{at}"), numbers.clone()), (format!("名{at}"), texts.clone())]);
        RecordBatch::try_from_iter(columns).unwrap()
    }

    #[test]
    fn a_long_result_shows_its_ends() {
        let batch = batch(&["日本語", "a\nb", "", "", "", "", "e\u{301}"], 1);
        let expected = "\
┌───────┬────────┐
│    n0 │ 名0    │
│ Int64 │ Utf8   │
├───────┼────────┤
│     0 │ 日本語 │
│     7 │ a\\nb   │
│     ⋮ │ ⋮      │
│    42 │ e\u{301}      │
└───────┴────────┘
Showing 3 of 7 rows.
";
        assert_eq!(drawn(&batch, TableLimits { width: None, rows: Some(3) }), expected);
        assert_eq!(drawn(&batch, TableLimits { width: None, rows: Some(7) }), drawn(&batch, TableLimits::default()));
    }

    #[test]
    fn every_line_fits_any_terminal() {
        for (copies, room) in [1, 2, 9].into_iter().flat_map(|copies| (10..130).map(move |room| (copies, room))) {
            let batch = batch(&[&"語".repeat(40), &"❤\u{fe0f}".repeat(40), &"x".repeat(90)], copies);
            let text = drawn(&batch, TableLimits { width: Some(room), rows: None });
            let widths = Vec::from_iter(text.lines().take(8).map(UnicodeWidthStr::width));
            assert!(widths.iter().all(|&width| width == widths[0] && width <= room), "{room}:\n{text}");
        }
    }
}
