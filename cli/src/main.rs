//! The `pagescan` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // SAFETY: there is no other thread yet.
    unsafe { pagescan_cli::main(std::env::args_os().collect()) }
}
