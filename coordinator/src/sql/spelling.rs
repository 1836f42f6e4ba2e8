//! Which of several names an identifier means: the one of its exact spelling or, without quotes, the only one that
//! differs from it in case.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Ident;
use pagescan_protocol::names::alike;

/// The one of `names` that `ident` means, if any.
pub fn spelling<'a>(ident: &Ident, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<&'a str>> {
    let exact = names.clone().find(|name| *name == ident.value);
    if exact.is_some() || ident.quote_style.is_some() {
        return Ok(exact);
    }
    let mut similar = names.filter(|name| alike(name, &ident.value));
    let first = similar.next();
    match (first, similar.find(|name| Some(*name) != first)) {
        (Some(one), Some(other)) => {
            plan_err!("the name {ident} is ambiguous: it could mean \"{one}\" or \"{other}\"; spell it as one of them")
        }
        _ => Ok(first),
    }
}
