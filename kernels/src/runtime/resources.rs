//! What each fixed kernel takes of a multiprocessor, as the assembler reports it. It needs no GPU.

use super::nvrtc;
use crate::{Error, Result, source};

pub const ARCHITECTURES: [u32; 4] = [75, 80, 86, 90];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub kernel: String,
    pub architecture: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    pub spilled_bytes: u32,
}

/// By kernel, and then by architecture.
pub fn measure() -> Result<Vec<Resources>> {
    let mut all = Vec::new();
    for (_, code) in source::fixed() {
        for architecture in ARCHITECTURES {
            // A cached compilation has no report.
            let (_, log) = nvrtc::compile_with(&code, architecture, &["--ptxas-options=-v", "--no-cache"])?;
            for kernel in source::kernel_names(&code) {
                let unreported = || Error::Compile(format!("no report on {kernel} in {log}"));
                all.push(reported(&log, kernel, architecture).ok_or_else(unreported)?);
            }
        }
    }
    all.sort();
    Ok(all)
}

fn reported(log: &str, kernel: &str, architecture: u32) -> Option<Resources> {
    let own = log.split("Compiling entry function ").find(|part| part.starts_with(&format!("'{kernel}'")))?;
    let number = |unit: &str| own.split_once(unit)?.0.split_whitespace().last()?.parse::<u32>().ok();
    Some(Resources {
        kernel: kernel.to_owned(),
        architecture,
        registers: number(" registers")?,
        shared_bytes: number(" bytes smem").unwrap_or(0),
        spilled_bytes: number(" bytes spill stores")?,
    })
}
