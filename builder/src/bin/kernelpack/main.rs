//! The `kernelpack` command: parses arguments and prints. The work is in the library.

fn main() {}
