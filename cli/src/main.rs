//! The `pagescan` program: arguments, wiring and output.

mod answer;
mod args;
mod config;
mod coordinator;
mod credentials;
mod doctor;
mod http;
mod index;
mod inspect;
mod interrupt;
mod logs;
mod manage;
mod nodes;
mod output;
mod port;
mod progress;
mod prompt;
mod query;
mod read_pages;
mod remote;
mod report;
mod scan;
mod secrets;
mod serve;
mod server_args;
mod size;
mod terminal;
mod worker;
mod workers;

use std::io::Write;

use clap::CommandFactory;

use crate::args::Command;
use crate::interrupt::Interrupted;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // By default CUDA folds all streams onto 8 hardware queues, where lanes would wait for each other.
    if std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    }
    // The Parquet decoder panics on some damaged pages. Workers catch that, and report an error of their own.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !pagescan_worker::internal::panic_is_caught() {
            report_panic(panic);
        }
    }));

    let status = match run() {
        Ok(()) => libc::EXIT_SUCCESS,
        Err(error) if error.is::<output::ReaderLeft>() => libc::EXIT_SUCCESS,
        Err(error) => {
            logs::last_words(&error);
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
    let command = config::parse()?;
    logs::start(command.server().map(|(_, server)| server))?;
    // Plans and filters are walked and dropped by recursion, and so need deep stacks.
    let threads = std::thread::available_parallelism().map_or(1, usize::from) + 2;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .thread_stack_size(16 << 20)
        .build()?;
    let outcome = match command {
        Command::Query(args) => runtime.block_on(query::run(args)),
        Command::Scan(args) => runtime.block_on(scan::run(args)),
        Command::ReadPages(args) => runtime.block_on(read_pages::run(args)),
        Command::Index(args) => runtime.block_on(index::run(args)),
        Command::Serve(args) => runtime.block_on(serve::run(args)),
        Command::Coordinator(args) => runtime.block_on(coordinator::run(args)),
        Command::Worker(args) => runtime.block_on(worker::run(args)),
        Command::Workers(args) => runtime.block_on(manage::workers(&args)),
        Command::Queries(args) => runtime.block_on(manage::queries(&args)),
        Command::Cancel(args) => runtime.block_on(manage::cancel(&args)),
        Command::Nodes(args) => runtime.block_on(nodes::list(&args)),
        Command::Files(args) => runtime.block_on(nodes::files(&args)),
        Command::Forget(args) => runtime.block_on(nodes::forget(&args)),
        Command::Inspect(args) => inspect::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions { shell } => {
            // It would panic if it met a closed pipe itself.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "pagescan", &mut script);
            std::io::stdout().write_all(&script).map_err(output::write_error)
        }
    };
    // The threads end with the process. Waiting for them could take for ever, and a shutdown that does not wait
    // detaches them while they end, which can crash in glibc (its bug 19951).
    std::mem::forget(runtime);
    outcome
}
