//! What the end-to-end tests, examples and benchmarks share.
