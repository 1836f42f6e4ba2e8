//! A location that a user may read can lead to files that they may not.

use pagescan_cluster::user::User;
use pagescan_error::Result;
use pagescan_protocol::lake::CATALOG_SCHEME;

use crate::table::Table;

/// The refusal names no such file.
pub fn check(user: &User, location: &str, table: &Table) -> Result<()> {
    match table {
        // A catalog says where its tables lie, and a user is given them by name.
        Table::Lake(table) if !user.is_admin && !location.starts_with(CATALOG_SCHEME) => {
            match table.lake.files.iter().all(|file| user.may_read(&file.path)) {
                true => Ok(()),
                false => Err(user.outside("the table's log names files that lie").in_file(location)),
            }
        }
        _ => Ok(()),
    }
}
