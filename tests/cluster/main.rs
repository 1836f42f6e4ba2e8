//! Real processes and a real etcd, all on loopback. `PAGESCAN_PROGRAM` names another build of the program.

mod catalog;
mod client;
mod faults;
mod gpus;
mod limits;
mod observing;
mod proxy;
mod rig;
mod security;
