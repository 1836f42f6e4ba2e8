//! Which device does the work, and what happens when a GPU fails.

mod choice;
mod lost_gpu;
mod pipelines;
