//! `pagescan completions`.

use std::io::{Write, stdout};

use anyhow::Result;
use clap_complete::Shell;

use crate::output::write_error;

pub fn run(shell: Shell, mut program: clap::Command) -> Result<()> {
    // It would panic if it met a closed pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "pagescan", &mut script);
    stdout().write_all(&script).map_err(write_error)
}
