//! A statement's parameters: how many, of which types, and their values' way into its plan.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use pagescan_error::{Error, Result};
use pagescan_format::types::{plain_type, table_type};

use crate::datafusion::values::zones::in_utc;
use crate::runtime::errors::from_engine;

pub const MAX_PARAMETERS: usize = 65_535;

/// The statement with each `?` numbered, which is the only form that the engine knows, and its count of parameters.
pub fn number(sql: &str) -> Result<(String, usize)> {
    let tokens = sql.contains(['?', '$']).then(|| Tokenizer::new(&GenericDialect, sql).tokenize_with_location());
    // The parser has the better message for text that does not even split into tokens.
    let Some(Ok(tokens)) = tokens else { return Ok((sql.to_owned(), 0)) };
    // The parameters of a PREPARE statement are its own.
    let first = tokens.iter().map(|token| &token.token).find(|token| !matches!(token, Token::Whitespace(_)));
    if matches!(first, Some(Token::Word(word)) if word.keyword == Keyword::PREPARE) {
        return Ok((sql.to_owned(), 0));
    }
    let (mut marks, mut highest) = (Vec::new(), 0);
    for token in &tokens {
        let Token::Placeholder(name) = &token.token else { continue };
        match position(name) {
            Some(at) => highest = highest.max(at + 1),
            None if name == "?" => marks.push((token.span.start.line, token.span.start.column)),
            None => return Err(Error::invalid(format!("{name} is no parameter; write $1, $2 and so on, or ?"))),
        }
    }
    let count = highest.max(marks.len());
    if highest > 0 && !marks.is_empty() {
        return Err(Error::invalid("the statement has both numbered parameters and ?; use one kind"));
    }
    if count > MAX_PARAMETERS {
        return Err(Error::invalid(format!("the statement has {count} parameters, and the limit is {MAX_PARAMETERS}")));
    }
    let (mut numbered, mut done, mut place) = (String::with_capacity(sql.len()), 0, (1, 1));
    for character in sql.chars() {
        if marks.get(done) == Some(&place) {
            done += 1;
            // Without the spaces, it could run together with a keyword.
            numbered.push_str(&format!(" ${done} "));
        } else {
            numbered.push(character);
        }
        place = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
    }
    Ok((numbered, count))
}

pub fn check_count(wanted: usize, given: usize) -> Result<()> {
    match wanted == given {
        true => Ok(()),
        false => Err(Error::invalid(format!("the statement takes {wanted} values, and was given {given}"))),
    }
}

/// 0 for `$1`.
fn position(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// The type of each parameter, where its place in the statement tells.
pub fn types(plan: &LogicalPlan, count: usize) -> Result<Vec<Option<DataType>>> {
    let mut found = HashMap::new();
    let mut note = |expr: &Expr, data_type: &DataType| {
        if let (Expr::Placeholder(parameter), false) = (expr, data_type.is_null()) {
            found.entry(position(&parameter.id)).or_insert_with(|| plain_type(data_type));
        }
    };
    let visited = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|whole| {
            if matches!(node, LogicalPlan::Limit(_)) {
                note(whole, &DataType::Int64);
            }
            whole.apply(|expr| {
                match expr {
                    Expr::Cast(cast) => note(&cast.expr, cast.field.data_type()),
                    Expr::TryCast(cast) => note(&cast.expr, cast.field.data_type()),
                    Expr::Placeholder(own) => own.field.iter().for_each(|field| note(expr, field.data_type())),
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    visited.map_err(from_engine)?;
    Ok((0..count).map(|at| found.remove(&Some(at))).collect())
}

/// One row of a client's values. They keep their types, in the layouts that literals have.
pub fn values(batch: &RecordBatch, row: usize) -> Result<Vec<ScalarValue>> {
    let value = |column: &arrow::array::ArrayRef| {
        let one = cast(&column.slice(row, 1), &in_utc(&plain_type(&table_type(column.data_type()))))?;
        Ok(ScalarValue::try_from_array(&one, 0).map_err(from_engine)?.compacted())
    };
    batch.columns().iter().map(value).collect()
}

/// The values become literals of the plan, so they prune as literals do. They are never text to be parsed.
pub fn bind(plan: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
    if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))) {
        return Err(Error::unsupported("a view is kept as its text, so it cannot have parameters"));
    }
    let table = if let LogicalPlan::Dml(change) = &plan { Some(change.input.schema().clone()) } else { None };
    if table.is_none() {
        check_lists(&plan, values)?;
    }
    match (plan.replace_params_with_values(&values.to_vec().into()).map_err(from_engine)?, table) {
        // The engine took the parameters to have their columns' types, and so planned no cast.
        (LogicalPlan::Dml(mut change), Some(table)) => {
            let cast = coerce_plan_expr_for_schema(Arc::unwrap_or_clone(change.input), &table);
            change.input = Arc::new(cast.map_err(from_engine)?);
            Ok(LogicalPlan::Dml(change))
        }
        (plan, _) => Ok(plan),
    }
}

/// The engine gives a column of `VALUES` its type before the parameters have theirs, and then casts them to it.
fn check_lists(plan: &LogicalPlan, values: &[ScalarValue]) -> Result<()> {
    let changed = |cell: &Expr| {
        let Expr::Cast(cast) = cell else { return None };
        let Expr::Placeholder(parameter) = &*cast.expr else { return None };
        let (value, to) = (values.get(position(&parameter.id)?)?, cast.field.data_type());
        let from = value.data_type();
        let alike = (from.is_numeric() && to.is_numeric()) || (from.is_temporal() && to.is_temporal());
        let back = value.cast_to(to).and_then(|cast| cast.cast_to(&from));
        (alike && back.is_ok_and(|back| back != *value)).then(|| {
            let advice = format!("give the other rows the type {from}, or send the value as {to}");
            Error::invalid(format!("{} is {value}, which its column of VALUES cannot hold; {advice}", parameter.id))
        })
    };
    let mut refusal = None;
    let visited = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Values(list) = node
            && list.values.len() > 1
        {
            refusal = refusal.take().or_else(|| list.values.iter().flatten().find_map(changed));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map_err(from_engine)?;
    refusal.map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_marks_are_numbered() {
        let numbered = number("select 'é?', \"?\" -- ?\r\n, ?, /* $9 */ 1 limit?").unwrap();
        assert_eq!(numbered, ("select 'é?', \"?\" -- ?\r\n,  $1 , /* $9 */ 1 limit $2 ".to_owned(), 2));
        assert_eq!(number("select $2, $2, $$?$$").unwrap(), ("select $2, $2, $$?$$".to_owned(), 2));
        assert_eq!(number("prepare p as select $1").unwrap().1, 0);
    }
}
