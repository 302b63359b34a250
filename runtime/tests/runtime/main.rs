//! The runtime on a small pack that is written by hand, with a driver that only takes notes.

mod damage;
mod fixture;
mod launch_features;
mod launching;
mod mutations;
mod planning;
mod pooling;
mod problems;
mod revisions;
mod rows;
mod schemas;
mod tensors;
mod versions;
mod weights;
