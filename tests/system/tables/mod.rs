//! Which files and columns a table has.

mod folders;
mod locations;
