//! Builds kernels into a library for the host, and checks that NVRTC would compile them too.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, OnceLock};

use libloading::Library;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::cache::DiskCache;
use crate::runtime::nvrtc;
use crate::{Error, Result, source};

/// A fortified `longjmp` refuses to change stacks. A misaligned access, fatal on a GPU, traps.
const FLAGS: &str = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -fno-gnu-unique -ffp-contract=off \
                     -U_FORTIFY_SOURCE -fsanitize=alignment,bounds,shift-exponent -fsanitize-undefined-trap-on-error";
/// The sanitizer knows nothing of the fibers' stacks.
const SANITIZER_FLAGS: [&str; 2] = ["-fsanitize=address", "--param=asan-stack=0"];

/// The compiler's version, and the text of every system header that the shim includes.
static TOOLCHAIN: LazyLock<Result<[Vec<u8>; 2]>> =
    LazyLock::new(|| Ok([run(compiler(false).arg("--version"))?, run_on("", compiler(false).args(["-E", "-P"]))?]));

/// Fails unless NVRTC compiles `code` for this architecture. An empty file in the cache says that it has done so.
pub fn check_with_nvrtc(code: &str, architecture: u32) -> Result<()> {
    let inputs = (nvrtc::version()?, nvrtc::OPTIONS, architecture, source::constants(), code);
    DiskCache::beside_the_program()?.get_or_make(inputs, |_| nvrtc::compile(code, architecture).map(drop)).map(drop)
}

/// The library with the kernels of `code`. It is loaded once, and stays loaded.
pub fn for_host(code: &str, sanitized: bool) -> Result<Arc<Library>> {
    type Build = OnceLock<Result<Arc<Library>>>;
    static BUILDS: Mutex<BTreeMap<(String, bool), Arc<Build>>> = Mutex::new(BTreeMap::new());
    let entry = BUILDS.lock().entry((code.to_owned(), sanitized)).or_default().clone();
    entry.get_or_init(|| load(code, sanitized).map(Arc::new)).clone()
}

fn load(code: &str, sanitized: bool) -> Result<Library> {
    let path = build(code, sanitized)?;
    // SAFETY: the library was built from our source, which has no initialisers.
    unsafe { Library::new(&path) }.map_err(|error| Error::Compile(format!("{}: {error}", path.display())))
}

fn build(code: &str, sanitized: bool) -> Result<PathBuf> {
    let (toolchain, mut compiler) = (TOOLCHAIN.as_ref().map_err(Error::clone)?, compiler(sanitized));
    let inputs = (toolchain, Vec::from_iter(compiler.get_args().map(OsStr::to_owned)), with_shim(code));
    DiskCache::beside_the_program()?
        .get_or_make(inputs, |output| run_on(code, compiler.arg("-o").arg(output)).map(drop))
}

fn with_shim(code: &str) -> String {
    source::constants() + include_str!("shim.h") + code
}

fn compiler(sanitized: bool) -> Command {
    let mut command = Command::new("c++");
    command.args(FLAGS.split_whitespace()).env_remove("LD_PRELOAD");
    if sanitized {
        command.args(SANITIZER_FLAGS);
    }
    command
}

fn run_on(code: &str, compiler: &mut Command) -> Result<Vec<u8>> {
    let mut input = NamedTempFile::with_suffix(".cpp").map_err(failed)?;
    input.write_all(with_shim(code).as_bytes()).map_err(failed)?;
    run(compiler.arg(input.path()))
}

/// What the compiler printed.
fn run(compiler: &mut Command) -> Result<Vec<u8>> {
    let done = compiler.output().map_err(failed)?;
    if !done.status.success() {
        return Err(Error::Compile(String::from_utf8_lossy(&done.stderr).into_owned()));
    }
    Ok(done.stdout)
}

fn failed(error: std::io::Error) -> Error {
    Error::Compile(format!("c++: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitized_and_plain_builds_are_kept_apart() {
        let code = "extern \"C\" int first(const int* values) { return *values; }";
        let is_sanitized = |sanitized| {
            let library = std::fs::read(build(code, sanitized).unwrap()).unwrap();
            String::from_utf8_lossy(&library).contains("__asan_report_load4")
        };
        assert_eq!([false, true, false].map(is_sanitized), [false, true, false]);
    }
}
