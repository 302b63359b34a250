//! The library as C and C++ programs meet it: installed, and on the stand-in driver.

mod header;
mod installing;
mod prefix;
mod programs;
