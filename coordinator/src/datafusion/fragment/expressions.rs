//! An operator's expressions in a fragment's terms, or why they have none.

use arrow::datatypes::{Field, Schema};
use pagescan_format::types::table_type;
use pagescan_protocol::expr::Expr;

use super::functions;
use crate::datafusion::tap::Plan;
use crate::scan::translate::{Physical, Translator};

pub enum Unfit {
    Because(String),
    /// There is nothing to say of this operator: the cause lies below it, or it does next to no work.
    Silently,
}

pub type Outcome<T> = Result<T, Unfit>;

/// With the types that a fragment has for them.
pub fn columns_of(schema: &Schema) -> Schema {
    Schema::new(Vec::from_iter(schema.fields().iter().map(|own| Field::new("", table_type(own.data_type()), true))))
}

/// Runs `work` with a translator for expressions over `input`, whose columns lie at these positions of `columns`.
pub fn translating<T>(
    columns: &Schema,
    input: &Schema,
    places: impl Iterator<Item = usize>,
    work: impl FnOnce(&Translator<'_>) -> T,
) -> T {
    work(
        &Translator::for_output(columns, input, places.map(Expr::Column).map(Some).collect())
            .extended(functions::translate),
    )
}

/// It has the type that the engine expects.
pub fn expr(translator: &Translator<'_>, own: &Physical) -> Outcome<Expr> {
    let expected = own.data_type(translator.input).ok().map(|data_type| table_type(&data_type));
    let translated = translator.expr(own).filter(|expr| Some(translator.type_of(expr)) == expected);
    translated.ok_or_else(|| Unfit::Because(format!("a GPU cannot compute {own}")))
}

pub fn exprs<'a>(input: &Plan, all: impl IntoIterator<Item = &'a Physical>) -> Outcome<Vec<Expr>> {
    let schema = input.schema();
    translating(&columns_of(&schema), &schema, 0..schema.fields().len(), |own| {
        all.into_iter().map(|one| expr(own, one)).collect()
    })
}
