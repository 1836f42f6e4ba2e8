//! How much of a comparison's three-valued answer its place needs, as `three_valued_logic.rs` finds it.

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Whether it is true. A filter treats unknown as false.
    True,
    /// Whether it is false, under a `NOT` in a filter.
    False,
    /// True, false or unknown.
    All,
}

impl Needs {
    pub fn under_not(self, negated: bool) -> Self {
        match (self, negated) {
            (Self::True, true) => Self::False,
            (Self::False, true) => Self::True,
            _ => self,
        }
    }
}
