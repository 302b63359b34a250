//! The emulator behind the C interface of the CUDA driver.
