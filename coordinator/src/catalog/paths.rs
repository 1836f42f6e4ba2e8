//! Which names of a statement may be paths. On a server, a table that is gone must not turn into a folder of its name.

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, VisitorMut};

use super::statement;
use crate::datafusion::ast::walk::{self, Flow};

/// The engine drops the quotes before it asks the catalog for a table.
pub fn note_quoted_paths(parsed: &mut Statement) -> Result<()> {
    walk::statement(parsed, &mut QuotedPaths)
}

struct QuotedPaths;

impl VisitorMut for QuotedPaths {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        match statement {
            ast::Statement::ShowCreate { obj_name, .. } => self.pre_visit_relation(obj_name),
            _ => Flow::Continue(()),
        }
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        let last = name.0.last().and_then(|part| part.as_ident());
        last.filter(|last| last.quote_style == Some('\'')).iter().for_each(|last| allow_path(&last.value));
        Flow::Continue(())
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
