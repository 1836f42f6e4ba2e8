//! Damaged and oversized files give an error that names the place, and never a wrong value or a crash.

mod damage;
mod fuzz;
mod limits;
