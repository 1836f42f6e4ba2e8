//! Compiles kernels at run time. It needs no GPU and no driver.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use cudarc::nvrtc::{result, sys};

use super::libraries;
use crate::{Error, Result, source};

/// Fused multiply-add would round differently from the CPU.
pub(crate) const OPTIONS: &[&str] =
    &["--std=c++17", "--device-int128", "--fmad=false", "--device-as-default-execution-space", "--generate-line-info"];

/// NVRTC's major and minor version.
pub fn version() -> Result<(i32, i32)> {
    static VERSION: LazyLock<Option<(i32, i32)>> = LazyLock::new(|| {
        libraries::preload(&["libnvrtc.so.", "libnvrtc-builtins.so."]);
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is called only once it is known to be there, with pointers to live integers.
        let found = unsafe { sys::is_culib_present() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok() };
        found.then_some((major, minor))
    });
    VERSION.ok_or(Error::NoNvrtc)
}

/// Compiles to machine code for `sm_<architecture>`. PTX would fail on a driver older than NVRTC.
pub fn compile(code: &str, architecture: u32) -> Result<Vec<u8>> {
    compile_with(code, architecture, &[]).map(|(cubin, _)| cubin)
}

/// The same with more options, and the compiler's log.
pub(crate) fn compile_with(code: &str, architecture: u32, more: &[&str]) -> Result<(Vec<u8>, String)> {
    version()?;
    let failed = |error: result::NvrtcError| Error::Compile(format!("{:?}", error.0));
    let code = CString::new(source::constants() + code).map_err(|error| Error::Compile(error.to_string()))?;
    let target = format!("--gpu-architecture=sm_{architecture}");
    let program = result::create_program(&code, Some(c"pagescan.cu")).map_err(failed)?;
    // SAFETY: `program` is live until the last line, and `cubin` has the size that NVRTC asked for.
    unsafe {
        let outcome = result::compile_program(program, &[&[target.as_str()], OPTIONS, more].concat());
        let compiled = result::get_program_log(program).map_err(failed).and_then(|log| {
            let (log, mut size) = (CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned(), 0);
            outcome.map_err(|error| Error::Compile(format!("{:?} {log}", error.0)))?;
            sys::nvrtcGetCUBINSize(program, &mut size).result().map_err(failed)?;
            let mut cubin = vec![0_u8; size];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
            Ok((cubin, log))
        });
        result::destroy_program(program).map_err(failed)?;
        compiled
    }
}
