//! The shipped packs as applications use them: embedded, and through cudarc on the stand-in driver.

mod custom;
