//! The exported C functions. `functions.txt` lists them too.

#![allow(non_snake_case, reason = "they are NVIDIA's names")]
#![allow(clippy::useless_conversion, reason = "a size is converted for the sake of the 32-bit twin")]

/// Exports functions that return a status, each with any twin for 64-bit sizes. `Int` is the type of its sizes.
macro_rules! export {
    ($(fn $name:ident | $twin:ident $arguments:tt $body:block)+) => {$(
        export!(@ i32 $name $arguments $body);
        export!(@ i64 $twin $arguments $body);
    )+};
    ($(fn $name:ident $arguments:tt $body:block)+) => {
        $(export!(@ i32 $name $arguments $body);)+
    };
    (@ $int:ident $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        const _: () = {
            #[allow(dead_code)]
            type Int = $int;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> crate::status::Status {
                crate::status::answer(stringify!($name), || $body)
            }
        };
    };
}

mod gemm;
mod grouped;
mod handle;
mod refused;
mod vectors;
mod version;

use std::mem::MaybeUninit;

use crate::status::{Result, null};

/// A pointer for a result; it may be null.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn give<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| null("the place for the result"))?.write(value);
    Ok(())
}
