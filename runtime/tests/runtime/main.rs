//! The runtime on a small pack that is written by hand, with a driver that only takes notes.

mod damage;
mod fixture;
mod launching;
mod mutations;
mod planning;
mod problems;
mod schemas;
mod tensors;
