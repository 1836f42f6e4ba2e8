//! What it takes to run any kernel: NVIDIA's libraries or the emulator, compiled modules, streams and memory.
//!
//! [`backend`] is the interface that [`driver`] and the emulator implement. [`device`] and [`lane`] build on it.
//! Nothing here knows what a kernel's arguments mean.

pub mod backend;
pub mod cufile;
pub mod device;
pub mod driver;
#[cfg(feature = "emulator")]
pub mod emulator;
mod fixed;
pub mod lane;
pub mod libraries;
pub mod nvrtc;
pub mod queue;
pub mod resources;
