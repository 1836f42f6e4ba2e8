//! NVIDIA's cuFile, the library of GPUDirect Storage. The declarations follow `cufile.h` of CUDA 13.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use libloading::Library;

use super::backend::DirectFile;
use super::libraries;
use crate::abi::Ptr;
use crate::{Error, Result};

const HANDLE_IS_DESCRIPTOR: c_int = 1;

#[repr(C)]
struct Status {
    code: c_int,
    cuda_code: c_int,
}

#[repr(C)]
struct Description {
    kind: c_int,
    /// A union of the descriptor and a pointer, on a little-endian machine.
    descriptor: i64,
    operations: *const c_void,
}

#[repr(C)]
#[derive(Default)]
struct Properties {
    version: [u32; 2],
    sizes: [usize; 2],
    /// A bit for each kind of storage that can write to a GPU's memory.
    storages: u32,
    /// The fields after it, and room for those of later releases.
    others: [u32; 32],
}

struct Functions {
    properties: unsafe extern "C" fn(*mut Properties) -> Status,
    register: unsafe extern "C" fn(*mut usize, *mut Description) -> Status,
    deregister: unsafe extern "C" fn(usize),
    read: unsafe extern "C" fn(handle: usize, to: u64, bytes: usize, file_offset: i64, to_offset: i64) -> isize,
}

impl Status {
    fn check(self, call: &str) -> Result<()> {
        match self.code {
            0 => Ok(()),
            code => Err(Error::CuFile(format!("{call} gave the error {code}"))),
        }
    }
}

/// The library is loaded and opened once, for good.
fn functions() -> Result<&'static Functions> {
    static OPENED: LazyLock<Result<Functions>> = LazyLock::new(|| {
        libraries::preload(&["libcufile.so."]);
        // SAFETY: it is NVIDIA's library, and each type is the one that its header declares.
        unsafe {
            let library = &*Box::leak(Box::new(Library::new("libcufile.so.0").map_err(|_| Error::NoCuFile)?));
            let open: unsafe extern "C" fn() -> Status = symbol(library, "cuFileDriverOpen")?;
            open().check("cuFileDriverOpen")?;
            Ok(Functions {
                properties: symbol(library, "cuFileDriverGetProperties")?,
                register: symbol(library, "cuFileHandleRegister")?,
                deregister: symbol(library, "cuFileHandleDeregister")?,
                read: symbol(library, "cuFileRead")?,
            })
        }
    });
    OPENED.as_ref().map_err(Error::clone)
}

/// # Safety
/// `T` is the function's type.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name) }.map(|found| *found).map_err(|_| Error::NoCuFile)
}

/// Whether any of the machine's storage can write to a GPU's memory. Otherwise cuFile is in its compatibility mode, and
/// copies through the host.
pub fn has_dma() -> Result<bool> {
    let mut properties = Properties::default();
    // SAFETY: the struct has room for all that it writes.
    unsafe { (functions()?.properties)(&mut properties) }.check("cuFileDriverGetProperties")?;
    Ok(properties.storages != 0)
}

pub(super) struct Registered {
    functions: &'static Functions,
    handle: usize,
    _file: File,
}

impl Registered {
    pub(super) fn new(file: File) -> Result<Self> {
        let (functions, mut handle, descriptor) = (functions()?, 0, file.as_raw_fd().into());
        let mut description = Description { kind: HANDLE_IS_DESCRIPTOR, descriptor, operations: std::ptr::null() };
        // SAFETY: both pointers are to live values, and the file outlives the handle.
        unsafe { (functions.register)(&mut handle, &mut description) }.check("cuFileHandleRegister")?;
        Ok(Self { functions, handle, _file: file })
    }
}

impl DirectFile for Registered {
    unsafe fn read(&self, to: Ptr, offset: u64, bytes: usize) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        match unsafe { (self.functions.read)(self.handle, to.0, bytes, offset as i64, 0) } {
            -1 => Err(io::Error::last_os_error()),
            code @ ..0 => Err(io::Error::other(Error::CuFile(format!("cuFileRead gave the error {}", -code)))),
            read => Ok(read as usize),
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: every read has returned.
        unsafe { (self.functions.deregister)(self.handle) }
    }
}
