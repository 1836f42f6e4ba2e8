//! `pagescan doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use pagescan_kernels::{Device, GpuInfo, cufile, driver_version, gpus, nvrtc};
use pagescan_server::display::rounded;
use pagescan_worker::internal::DataFolder;

use crate::args;
use crate::output::write_error;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The folder to try direct I/O in
    #[arg(long, value_name = "DIR", default_value = ".", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: PathBuf,
    /// With gpu, fail unless a GPU is usable
    #[arg(long, value_enum, default_value_t = args::Device::Auto, env = "PAGESCAN_DEVICE")]
    pub device: args::Device,
}

struct Finding {
    name: String,
    state: &'static str,
    detail: String,
}

impl Finding {
    fn of(name: &str, outcome: Result<String, impl ToString>) -> Self {
        let (state, detail) = outcome.map_or_else(|why| ("missing", why.to_string()), |what| ("ok", what));
        Self { name: name.to_owned(), state, detail }
    }

    /// For something that only a GPU needs, on a machine that has none.
    fn unneeded(self) -> Self {
        if self.state == "ok" {
            self
        } else {
            Self { state: "unused", detail: "only a GPU needs it".to_owned(), ..self }
        }
    }
}

/// With the number of GPUs that are usable.
fn gpu_findings() -> (Vec<Finding>, usize) {
    let version = |(major, minor)| format!("{major}.{minor}");
    let driver = Finding::of("Driver", driver_version().map(|found| format!("for CUDA {}", version(found))));
    let libraries = [Finding::of("NVRTC", nvrtc::version().map(version))];
    let why_none = match gpus() {
        Ok(gpus) if !gpus.is_empty() => {
            let gpus =
                Vec::from_iter(gpus.iter().map(|gpu| Finding::of(&format!("GPU {}", gpu.ordinal), try_gpu(gpu))));
            let usable = gpus.iter().filter(|gpu| gpu.state == "ok").count();
            return ([driver].into_iter().chain(gpus).chain(libraries).collect(), usable);
        }
        Ok(_) => "none is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES".to_owned(),
        Err(pagescan_kernels::Error::NoDriver) => {
            "none was found; if this machine has an NVIDIA GPU, install a driver for CUDA 13 (580 or later)".to_owned()
        }
        Err(error) => error.to_string(),
    };
    let driver = if matches!(gpus(), Err(pagescan_kernels::Error::NoDriver)) { driver.unneeded() } else { driver };
    let gpus = Finding::of("GPUs", Err(why_none));
    ([driver, gpus].into_iter().chain(libraries.map(Finding::unneeded)).collect(), 0)
}

fn gds_finding(has_gpu: bool) -> Finding {
    let (state, detail) = match has_gpu.then(cufile::has_dma) {
        None => ("unused", "only a GPU needs it".to_owned()),
        Some(Ok(true)) => ("ok", "cuFile has DMA from storage to the GPU, for --io gds".to_owned()),
        Some(Ok(false)) => {
            ("slow", "cuFile has only its compatibility mode, so --io gds copies through the host".to_owned())
        }
        Some(Err(error)) => ("missing", format!("only --io gds needs it: {error}")),
    };
    Finding { name: "GPUDirect".to_owned(), state, detail }
}

pub fn run(args: &DoctorArgs) -> Result<()> {
    let folder = DataFolder::unconfined(&args.data_dir)?;
    let (mut findings, usable) = gpu_findings();
    let direct = folder.try_direct_io().map(|()| format!("works in {}", folder.root().display()));
    findings.push(Finding::of("Direct I/O", direct));
    findings.push(gds_finding(usable > 0));

    let mut text = String::new();
    for Finding { name, state, detail } in findings {
        text += &format!("{name:<11} {state:<8} {detail}\n");
    }
    text += if usable > 0 { "\nPages can be decoded on a GPU.\n" } else { "\nPages will be decoded on the CPU.\n" };
    io::stdout().write_all(text.as_bytes()).map_err(write_error)?;
    if usable == 0 && args.device == args::Device::Gpu {
        bail!("no GPU is usable");
    }
    Ok(())
}

fn try_gpu(gpu: &GpuInfo) -> Result<String, String> {
    let name = format!("{}, sm_{}, {}", gpu.name, gpu.architecture, rounded(gpu.memory_bytes as u64));
    Device::open(gpu)
        .and_then(|device| device.compile_rare_kernels())
        .map(|()| format!("{name}; the kernels compile and load"))
        .map_err(|error| format!("{name}; {error}"))
}
