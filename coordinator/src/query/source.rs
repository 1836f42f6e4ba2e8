//! What a query is planned from.

use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

pub struct Source {
    /// SQL, or a job's JSON.
    pub text: String,
    pub form: Form,
    /// `None` is the server's own.
    pub namespace: Option<Namespace>,
}

pub enum Form {
    Sql,
    /// SQL that runs once for each of these rows of parameters.
    Bound(Vec<Vec<ScalarValue>>),
    Job,
}

/// Where the names of tables are looked up.
#[derive(Clone, Serialize, Deserialize)]
pub struct Namespace {
    pub catalog: String,
    pub schema: String,
}

impl Source {
    pub fn memory_bytes(&self) -> usize {
        match &self.form {
            Form::Bound(rows) => self.text.len() + rows.iter().flatten().map(ScalarValue::size).sum::<usize>(),
            Form::Sql | Form::Job => self.text.len(),
        }
    }
}
