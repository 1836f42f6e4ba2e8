//! Names of columns and fields that differ between a file and its table: in case, or since they were renamed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;

use arrow::datatypes::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

/// What all spellings of a name have in common.
pub fn folded(name: &str) -> impl Iterator<Item = char> + '_ {
    name.chars().flat_map(char::to_lowercase)
}

pub fn alike(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

/// The position among a file's `stored` fields of the one that the table calls `name`. Case is ignored unless the file,
/// or the table among its `wanted` fields, has two spellings of the name.
pub fn counterpart(name: &str, wanted: &Fields, stored: &Fields) -> Option<usize> {
    let sole = |fields: &Fields| {
        let mut found = (0..fields.len()).filter(|&at| alike(fields[at].name(), name));
        found.next().filter(|_| found.next().is_none())
    };
    stored.find(name).map(|(at, _)| at).or_else(|| sole(stored).filter(|_| sole(wanted).is_some()))
}

/// A file's names for the columns and struct fields that it spells otherwise than its table, by their paths in the table.
/// A path has no name for a list's element, and has the table's name for a map's key or value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spellings(BTreeMap<Vec<String>, String>);

impl Spellings {
    /// Notes how a file spells one of the table's columns, and the fields of its structs.
    pub fn note(&mut self, wanted: &Field, stored: &Field) {
        self.note_below(&[], wanted, stored);
    }

    fn note_below(&mut self, above: &[String], wanted: &Field, stored: &Field) {
        let path = || [above, std::slice::from_ref(wanted.name())].concat();
        if wanted.name() != stored.name() {
            self.0.insert(path(), stored.name().clone());
        }
        if let (DataType::Struct(wanted), DataType::Struct(stored)) = (wanted.data_type(), stored.data_type())
            && wanted != stored
        {
            let path = path();
            for field in wanted {
                if let Some(at) = counterpart(field.name(), wanted, stored) {
                    self.note_below(&path, field, &stored[at]);
                }
            }
        }
    }

    /// Notes the file's name for the field at a path, if that is not the table's.
    pub fn set(&mut self, path: &[String], stored: &str) {
        if path.last().is_some_and(|own| own != stored) {
            self.0.insert(path.to_vec(), stored.to_owned());
        }
    }

    pub fn get(&self, path: &[String]) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    /// Whether any lies within the field at this path.
    pub fn has_below(&self, path: &[String]) -> bool {
        let mut after = self.0.range::<[String], _>((Bound::Excluded(path), Bound::Unbounded));
        after.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    /// Those within the columns that these paths lead into.
    pub fn around(&self, paths: &[Vec<String>]) -> Self {
        let within = |column: &[String]| {
            Vec::from_iter(self.0.range(column.to_vec()..).take_while(|(path, _)| path.starts_with(column)))
        };
        let all = paths.iter().filter(|_| !self.0.is_empty()).flat_map(|path| within(&path[..1]));
        Self(all.map(|(path, name)| (path.clone(), name.clone())).collect())
    }

    /// A path of the table's as the file spells it.
    pub fn of<'a>(&self, path: &'a [String]) -> Cow<'a, [String]> {
        if self.0.is_empty() {
            return Cow::Borrowed(path);
        }
        (0..path.len()).map(|at| self.0.get(&path[..=at]).unwrap_or(&path[at]).clone()).collect()
    }
}
