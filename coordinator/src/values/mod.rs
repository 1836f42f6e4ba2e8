//! Keeps numbers and times at the values that were written, stored or computed.

mod casts;
mod list_units;
mod zones;

use std::sync::Arc;

pub use self::zones::in_utc;
use crate::rules::Rules;

pub fn add_rules(rules: &mut Rules) {
    rules.analyzer.insert(0, Arc::new(zones::RULE));
    rules.analyzer.insert(0, Arc::new(list_units::RULE));
    casts::guard_simplifier(&mut rules.optimizer);
}
