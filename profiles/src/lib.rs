//! GPU specifications and shape suites, built in.
