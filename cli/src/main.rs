//! The `pagescan` program: arguments, commands, output and the terminal. What a server needs is in `pagescan-server`.
//!
//! Imports run one way: `args` → `terminal` → `output` → `client` → `commands`.

mod args;
mod client;
mod commands;
mod output;
mod terminal;

use std::io::Write;

use pagescan_server::local::process;

use crate::commands::Command;
use crate::terminal::interrupt::Interrupted;
use crate::terminal::logs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // By default CUDA folds all streams onto 8 hardware queues, where lanes would wait for each other.
    if std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    }
    process::silence_caught_panics();

    let status = match run() {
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

fn run() -> anyhow::Result<()> {
    let command = args::config::parse(Command::server)?;
    logs::start(command.server().map(|(_, server)| server))?;
    let runtime = process::runtime()?;
    let outcome = command.run(&runtime);
    // The threads end with the process. Waiting for them could take for ever, and a shutdown that does not wait
    // detaches them while they end, which can crash in glibc (its bug 19951).
    std::mem::forget(runtime);
    outcome
}
