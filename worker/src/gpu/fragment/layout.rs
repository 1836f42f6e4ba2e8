//! Where each column lies in the rows of a table. `kernels/cuda/operators/cells.cuh` describes a row.

use arrow::datatypes::DataType;
use pagescan_format::types::Class;
use pagescan_kernels::abi::{Cell, Fold, KeyColumn};
use pagescan_protocol::fragment::{Order, Total, TotalFunction};

use crate::gpu::query::expr::{class, wide_constant};
use crate::task::CpuReason;

/// What a column's words hold. All but the first are the states of a total.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Value,
    Count,
    Sum,
    Extreme {
        greatest: bool,
    },
    /// Two origins, a count, two sums of distances, and a sum of products.
    Comoment {
        is_square: bool,
    },
}

#[derive(Debug, Clone)]
pub struct Column {
    pub data_type: DataType,
    pub cell: Cell,
    pub form: Form,
    pub word: usize,
    pub is_distinct: bool,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub columns: Vec<Column>,
    /// One for each word of a row.
    pub folds: Vec<u32>,
}

pub fn cell_of(data_type: &DataType) -> Result<Cell, CpuReason> {
    Ok(match (data_type, class(data_type)?) {
        (DataType::Decimal128(19.., _), _) => Cell::Wide,
        (DataType::UInt64, _) => Cell::Unsigned,
        (_, Class::Bool | Class::Int { .. }) => Cell::Signed,
        (_, Class::Float { .. }) => Cell::Double,
        (_, Class::Bytes) => Cell::Text,
    })
}

pub fn c_type(cell: Cell) -> &'static str {
    match cell {
        Cell::Signed => "i64",
        Cell::Unsigned => "u64",
        Cell::Double => "double",
        Cell::Wide => "i128",
        Cell::Text => "View",
    }
}

impl Column {
    pub fn is_signed_word(&self) -> bool {
        self.cell == Cell::Signed
    }
}

impl Layout {
    pub fn has_float_totals(&self) -> bool {
        self.columns.iter().any(|own| own.cell == Cell::Double && matches!(own.form, Form::Sum | Form::Comoment { .. }))
    }

    /// Columns of these types, and then these totals.
    pub fn new(types: &[DataType], totals: &[Total]) -> Result<Self, CpuReason> {
        let headers = (types.len() + totals.len()).div_ceil(64).max(1);
        let mut layout = Self { columns: Vec::new(), folds: vec![Fold::Skip as u32; headers] };
        for data_type in types {
            layout.push(data_type, Form::Value, false)?;
        }
        for Total { function, argument, is_distinct, data_type } in totals {
            let form = match function {
                TotalFunction::Count => Form::Count,
                TotalFunction::Sum => Form::Sum,
                TotalFunction::Min | TotalFunction::Max => Form::Extreme { greatest: *function == TotalFunction::Max },
                TotalFunction::Comoment(other) => Form::Comoment { is_square: other == argument },
            };
            layout.push(data_type, form, *is_distinct)?;
        }
        Ok(layout)
    }

    fn push(&mut self, data_type: &DataType, form: Form, is_distinct: bool) -> Result<(), CpuReason> {
        use Fold::{Add, AddDouble, AddWide, Max, Skip};
        let cell = cell_of(data_type)?;
        let folds: &[Fold] = match (form, cell) {
            (Form::Value, Cell::Wide | Cell::Text) | (Form::Extreme { .. }, Cell::Text) => &[Skip, Skip],
            (Form::Value, _) => &[Skip],
            (Form::Count, _) => &[Add],
            (Form::Sum, Cell::Double) => &[AddDouble],
            (Form::Sum, _) => &[AddWide, Skip],
            (Form::Extreme { .. }, _) => &[Max],
            (Form::Comoment { .. }, _) => &[Skip, Skip, Add, AddDouble, AddDouble, AddDouble],
        };
        self.columns.push(Column { data_type: data_type.clone(), cell, form, word: self.words(), is_distinct });
        self.folds.extend(folds.iter().map(|&fold| fold as u32));
        Ok(())
    }

    pub fn words(&self) -> usize {
        self.folds.len()
    }

    pub fn row_bytes(&self) -> usize {
        8 * self.words()
    }

    pub fn types(&self) -> impl Iterator<Item = DataType> {
        self.columns.iter().map(|column| column.data_type.clone())
    }

    pub fn key(&self, column: usize, order: Option<Order>) -> KeyColumn {
        KeyColumn {
            column: column as u32,
            word: self.columns[column].word as u32,
            cell: self.columns[column].cell as u32,
            descending: order.is_some_and(|order| order.descending).into(),
            nulls_first: order.is_some_and(|order| order.nulls_first).into(),
        }
    }

    /// The code for a column's value in the row at `row`, and for whether it has one.
    pub fn read(&self, column: usize, row: &str) -> (String, String) {
        let Column { data_type, cell, form, word, .. } = &self.columns[column];
        let at = format!("{row} + {word}");
        let value = match (form, cell) {
            (Form::Count, _) => return (format!("(i64){row}[{word}]"), "true".to_owned()),
            (Form::Value | Form::Sum, Cell::Double) => format!("double_at({at})"),
            (Form::Value, Cell::Signed) => format!("(i64){row}[{word}]"),
            (Form::Value, Cell::Unsigned) => format!("{row}[{word}]"),
            (Form::Value, Cell::Wide) => format!("wide_at({at})"),
            (Form::Value, Cell::Text) => format!("text_at({at})"),
            (Form::Sum, _) => format!("sum_at({at}, {}, needs_cpu)", wide_constant(sum_limit(data_type))),
            (Form::Extreme { .. }, Cell::Text) => format!("extreme_text_at({at})"),
            (Form::Extreme { greatest }, Cell::Double) => format!("sorted_double(extreme_at<{greatest}>({at}))"),
            (Form::Extreme { greatest }, Cell::Unsigned) => format!("extreme_at<{greatest}>({at})"),
            (Form::Extreme { greatest }, _) => format!("(i64)(extreme_at<{greatest}>({at}) ^ SIGN)"),
            (Form::Comoment { is_square }, _) => format!("comoment_at({at}, {is_square}, needs_cpu)"),
        };
        (value, format!("is_set({row}, {column})"))
    }
}

fn sum_limit(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Decimal128(digits, _) => 10_i128.pow(u32::from(*digits)),
        DataType::UInt64 => 1 << 64,
        _ => 1 << 63,
    }
}
