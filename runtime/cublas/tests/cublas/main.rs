//! Calls the shared library as a C program does, on the stand-in driver.

#[macro_use]
mod rig;

mod handles;
mod products;
mod programs;
mod refusals;
mod vectors;
