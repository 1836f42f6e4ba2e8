//! Which names of a statement may be paths. On a server, a table that is gone must not turn into a folder of its name.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, visit_relations};

use super::statement;

/// The engine drops the quotes before it asks the catalog for a table.
pub fn note_quoted_paths(parsed: &Statement) {
    let note = |name: &ObjectName| {
        let last = name.0.last().and_then(|part| part.as_ident());
        last.filter(|last| last.quote_style == Some('\'')).iter().for_each(|last| allow_path(&last.value));
        ControlFlow::<()>::Continue(())
    };
    match parsed {
        Statement::Statement(inner) => {
            _ = match &**inner {
                ast::Statement::ShowCreate { obj_name, .. } => note(obj_name),
                other => visit_relations(other, note),
            }
        }
        Statement::Explain(explain) => note_quoted_paths(&explain.statement),
        _ => {}
    }
}

pub fn allow_path(name: &str) {
    statement::with(|statement| statement.paths.insert(name.to_owned()));
}

/// No plain name of a table has these characters.
pub fn looks_like_a_path(name: &str) -> bool {
    name.contains(['/', '.', '*'])
}

pub fn is_path(name: &str) -> bool {
    looks_like_a_path(name) || statement::with(|statement| statement.bare_paths || statement.paths.contains(name))
}
