//! The `pagescan` program: arguments, commands, output and the terminal. What a server needs is in `pagescan-server`.
//! It is a library so that the Python module can hold the program, and share its [`Connection`]. Internal: it may change
//! in any release.
//!
//! Imports run one way: `args` → `terminal` → `output` → `client` → `commands`.

mod args;
mod client;
mod commands;
mod output;
mod terminal;

use std::ffi::OsString;
use std::io::Write;

use pagescan_server::local::process;

pub use crate::client::connection::Connection;
pub use crate::client::response::{Part, Parts, Request, Response};
use crate::commands::Command;
use crate::terminal::interrupt::Interrupted;
use crate::terminal::logs;
pub use crate::terminal::progress::ProgressSource;

/// Runs the program with these arguments, of which the first is its name, and ends the process.
///
/// # Safety
///
/// The process must have no other thread yet.
pub unsafe fn main(arguments: Vec<OsString>) -> ! {
    // By default CUDA folds all streams onto 8 hardware queues, where lanes would wait for each other, and cuFile writes a
    // log into the working folder.
    for (name, value) in [("CUDA_DEVICE_MAX_CONNECTIONS", "32"), ("CUFILE_LOGFILE_PATH", "/dev/null")] {
        if std::env::var_os(name).is_none() {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::set_var(name, value) };
        }
    }
    process::silence_caught_panics();

    let status = match run(&arguments) {
        Ok(()) => libc::EXIT_SUCCESS,
        Err(error) if error.is::<output::OutputClosed>() => libc::EXIT_SUCCESS,
        Err(error) => {
            logs::report_error(&error);
            pagescan_worker::internal::wait_for_writes();
            error.downcast_ref::<Interrupted>().inspect(|signal| signal.die());
            libc::EXIT_FAILURE
        }
    };
    _ = std::io::stdout().flush();
    // Abandoned work may still be inside NVIDIA's libraries, whose exit handlers would shut them down under it.
    // SAFETY: the call touches no memory of ours.
    unsafe { libc::_exit(status) }
}

fn run(arguments: &[OsString]) -> anyhow::Result<()> {
    let command = args::config::parse(arguments, Command::server)?;
    logs::start(command.server().map(|(_, server)| server))?;
    let runtime = process::runtime()?;
    let outcome = command.run(&runtime);
    // The threads end with the process. Waiting for them could take for ever, and a shutdown that does not wait
    // detaches them while they end, which can crash in glibc (its bug 19951).
    std::mem::forget(runtime);
    outcome
}
