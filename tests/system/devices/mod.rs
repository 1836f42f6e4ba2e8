//! Which device does the work, how pages reach a GPU and results stay there, and what happens when it fails.

mod choice;
mod gds;
mod lost_gpu;
mod pipelines;
mod results;
