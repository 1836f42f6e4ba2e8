//! `pagescan doctor`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use pagescan_kernels::{Device, GpuInfo, cufile, driver_version, gpus, nvrtc};
use pagescan_server::display::rounded;
use pagescan_worker::internal::DataFolder;

use crate::args;
use crate::output::write_error;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The folder to try direct I/O and cuFile in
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

/// With the first GPU that is usable.
fn gpu_findings() -> (Vec<Finding>, Option<Arc<Device>>) {
    let version = |(major, minor)| format!("{major}.{minor}");
    let driver = Finding::of("Driver", driver_version().map(|found| format!("for CUDA {}", version(found))));
    let libraries = [Finding::of("NVRTC", nvrtc::version().map(version))];
    let why_none = match gpus() {
        Ok(gpus) if !gpus.is_empty() => {
            let mut usable = None;
            let finding = |gpu: &GpuInfo| Finding::of(&format!("GPU {}", gpu.ordinal), try_gpu(gpu, &mut usable));
            let gpus = Vec::from_iter(gpus.iter().map(finding));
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
    ([driver, gpus].into_iter().chain(libraries.map(Finding::unneeded)).collect(), None)
}

fn gds_finding(folder: &DataFolder, gpu: Option<&Device>) -> Finding {
    let (state, detail) = match gpu.map(|gpu| (cufile::has_dma(), folder.try_gds(gpu))) {
        None => ("unused", "only a GPU needs it".to_owned()),
        Some((Err(error), _)) => ("missing", format!("only --io gds needs it: {error}")),
        Some((Ok(true), Ok(()))) => ("ok", "cuFile has DMA from storage to the GPU, for --io gds".to_owned()),
        Some((Ok(false), Ok(()))) => {
            ("slow", "cuFile has only its compatibility mode, so --io gds copies through the host".to_owned())
        }
        Some((Ok(has_dma), Err(error))) => {
            let mode = if has_dma { "DMA" } else { "only its compatibility mode" };
            ("slow", format!("cuFile has {mode}, and took no file here; a container must mount /run/udev. {error}"))
        }
    };
    Finding { name: "GPUDirect".to_owned(), state, detail }
}

pub fn run(args: &DoctorArgs) -> Result<()> {
    let folder = DataFolder::unconfined(&args.data_dir)?;
    let (mut findings, usable) = gpu_findings();
    let direct = folder.try_direct_io().map(|()| format!("works in {}", folder.root().display()));
    findings.push(Finding::of("Direct I/O", direct));
    findings.push(gds_finding(&folder, usable.as_deref()));

    let mut text = String::new();
    for Finding { name, state, detail } in findings {
        text += &format!("{name:<11} {state:<8} {detail}\n");
    }
    text +=
        if usable.is_some() { "\nPages can be decoded on a GPU.\n" } else { "\nPages will be decoded on the CPU.\n" };
    io::stdout().write_all(text.as_bytes()).map_err(write_error)?;
    if usable.is_none() && args.device == args::Device::Gpu {
        bail!("no GPU is usable");
    }
    Ok(())
}

fn try_gpu(gpu: &GpuInfo, usable: &mut Option<Arc<Device>>) -> Result<String, String> {
    let name = format!("{}, sm_{}, {}", gpu.name, gpu.architecture, rounded(gpu.memory_bytes as u64));
    Device::open(gpu)
        .and_then(|device| device.compile_rare_kernels().map(|()| _ = usable.get_or_insert(device)))
        .map(|()| format!("{name}; the kernels compile and load"))
        .map_err(|error| format!("{name}; {error}"))
}
