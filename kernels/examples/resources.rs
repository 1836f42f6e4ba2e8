//! Prints each fixed kernel's registers, shared memory and spills: `scripts/kernel-resources`.

use pagescan_kernels::{Result, resources};

fn main() -> Result<()> {
    println!("{:<22}{:>6}{:>11}{:>8}{:>9}", "kernel", "sm", "registers", "shared", "spilled");
    for used in resources::measure()? {
        let resources::Resources { kernel, architecture, registers, shared_bytes, spilled_bytes } = used;
        println!("{kernel:<22}{architecture:>6}{registers:>11}{shared_bytes:>8}{spilled_bytes:>9}");
    }
    Ok(())
}
