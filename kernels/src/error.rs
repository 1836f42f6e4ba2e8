//! What can go wrong on a device.

use crate::abi::Fault;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the NVIDIA driver (libcuda.so.1) was not found; install version 580 or later")]
    NoDriver,
    #[error(
        "NVRTC (libnvrtc.so.13) was not found; install pagescan's wheel with its gpu extra, or CUDA 13, or run \
         `pip install nvidia-cuda-nvrtc` and set PAGESCAN_CUDA_LIBS to the folder that holds the library"
    )]
    NoNvrtc,
    #[error(
        "cuFile of CUDA 13 (libcufile.so.0) was not found; install CUDA 13, or run `pip install nvidia-cufile` beside \
         pagescan's wheel"
    )]
    NoCuFile,
    #[error("cuFile failed: {0}; set CUFILE_LOGFILE_PATH to a file to learn more")]
    CuFile(String),
    #[error("CUDA failed: {0}")]
    Cuda(String),
    #[error("the GPU is out of memory")]
    OutOfMemory,
    #[error("a kernel did not compile: {0}")]
    Compile(String),
    /// A rare kernel did not compile or load when it was first needed. The others may still work.
    #[error("the kernel {0} is missing: {1}")]
    Missing(&'static str, Box<Error>),
    /// The batch does not fit its lane. The device is fine, and a smaller batch may do.
    #[error("the work does not fit the GPU memory pool")]
    PoolFull,
    /// A kernel refused the task with this tag. The device is fine.
    #[error("{fault}")]
    Refused { tag: u32, fault: Fault },
}

impl From<cudarc::driver::DriverError> for Error {
    fn from(error: cudarc::driver::DriverError) -> Self {
        match error.0 {
            cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory,
            other => Error::Cuda(format!("{other:?}")),
        }
    }
}
