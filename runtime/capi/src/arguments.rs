//! A call's arguments, which are matched by name to an operation's schema or to a user's interface.

use std::ffi::{CStr, c_char, c_void};

use kernelpack::{
    Buffer, DType,
    cuda::{Context, RawArgument, RawOperands},
    format::{Interface, Schema, operands},
};

use crate::{
    foreign, pointers,
    status::{Failure, KP_ERROR_BUFFER, Result},
    values::{Numbered, kp_dtype},
};

/// What an argument is.
pub type kp_role = u32;
/// An operand in device memory.
pub const KP_BUFFER: kp_role = 0;
/// A number for a user's operation, in host memory. It is read during the call; `elements` is ignored.
pub const KP_SCALAR: kp_role = 1;
/// Scratch memory on the device, at a multiple of 16 bytes. It needs no initial value.
pub const KP_WORKSPACE: kp_role = 2;
/// Device memory at a multiple of 16 bytes, for what kp_launch_preparation() writes.
pub const KP_PREPARED: kp_role = 3;

/// One argument of a call, in any order. This struct never grows: later releases add names and roles.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_argument {
    /// The operation's name for it, such as "bias". A workspace and prepared data need none.
    pub name: *const c_char,
    /// Its address, which may be NULL only if there are no elements. Outputs are written through it.
    pub data: *const c_void,
    /// How many elements there are from that address on.
    pub elements: usize,
    /// Their type. For a workspace and prepared data, bytes by default.
    pub dtype: kp_dtype,
    /// KP_BUFFER by default.
    pub role: kp_role,
}

/// Arguments whose names and scalars can be read.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(&'a [kp_argument]);

/// One of them, checked.
enum Argument {
    Buffer(Buffer),
    /// Not read yet: an operation that takes none may have been given a device pointer in this role.
    Scalar(*const c_void, DType),
    Workspace(Buffer),
    Prepared(Buffer),
}

/// The arguments of a user's operation, in the order of its parameters.
pub(crate) struct Ordered<'a> {
    interface: &'a Interface,
    values: [Option<RawArgument>; Interface::MAX_BUFFERS + Interface::MAX_SCALARS],
    pub workspace: Option<Buffer>,
}

impl<'a> Arguments<'a> {
    /// # Safety
    ///
    /// The array, and each name and scalar that it points to, are live or null.
    #[inline]
    pub unsafe fn new(arguments: *const kp_argument, count: usize) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe { foreign::array(arguments, count, "arguments").map(Self) }
    }

    #[inline]
    fn checked(self) -> impl Iterator<Item = Result<(&'a CStr, Argument)>> {
        // SAFETY: `new` was promised that.
        self.0.iter().map(|argument| unsafe { argument.check() })
    }

    /// Refuses any that is not where its reader can reach it. It comes before a scalar is read.
    #[inline(never)]
    pub fn check_pointers(self, context: &Context) -> Result<()> {
        let _restore = context.restore_after();
        context.make_current().map_err(kernelpack::Error::from)?;
        for argument in self.0.iter().filter(|argument| !argument.data.is_null()) {
            let objection = match argument.role {
                KP_SCALAR => pointers::against_host(argument.data)?,
                _ if argument.elements == 0 => None,
                _ => pointers::against_device(argument.data, context)?,
            };
            if let Some(objection) = objection {
                // SAFETY: `new` was promised that the name is live.
                return Err(bad_data(unsafe { argument.name()? }, &objection));
            }
        }
        Ok(())
    }

    /// Puts them in the places of a built-in operation.
    #[inline]
    pub fn place(self, schema: &Schema, raw: &mut RawOperands) -> Result<()> {
        for argument in self.checked() {
            let (name, argument) = argument?;
            let (place, buffer) = match argument {
                Argument::Buffer(buffer) => (raw.place(schema.operand_named(name.to_bytes())?.place), buffer),
                Argument::Prepared(buffer) => (raw.place(operands::PREPARED), buffer),
                Argument::Workspace(buffer) => (Some(raw.workspace_place()), buffer),
                Argument::Scalar(..) => return Err(refusal(schema.name, "scalar", name)),
            };
            fill(place.ok_or_else(|| refusal(schema.name, "operand", name))?, buffer, name)?;
        }
        Ok(())
    }

    /// Puts them in the order of a user's operation.
    pub fn order(self, interface: &Interface) -> Result<Ordered<'_>> {
        let mut ordered = Ordered { interface, values: [None; _], workspace: None };
        for argument in self.checked() {
            let (name, argument) = argument?;
            match argument {
                Argument::Buffer(buffer) => ordered.set(name, RawArgument::buffer(buffer))?,
                Argument::Scalar(data, dtype) => {
                    let mut bits = [0_u8; 8];
                    // SAFETY: it is not null, no type is wider than `bits`, and `new` was promised that it is live.
                    unsafe { bits.as_mut_ptr().copy_from(data.cast(), dtype.bytes() as usize) };
                    ordered.set(name, RawArgument::scalar_bits(dtype, u64::from_le_bytes(bits)))?;
                }
                Argument::Workspace(buffer) => fill(&mut ordered.workspace, buffer, name)?,
                Argument::Prepared(_) => return Err(refusal(interface.name.as_str(), "argument", name)),
            }
        }
        Ok(ordered)
    }
}

impl kp_argument {
    /// Its own name, or what errors call its role.
    ///
    /// # Safety
    ///
    /// Its name is live or null.
    #[inline(always)]
    unsafe fn name(&self) -> Result<&CStr> {
        match self.role {
            // SAFETY: the caller's promise is passed on.
            KP_BUFFER | KP_SCALAR => unsafe { foreign::string(self.name, "name") },
            KP_WORKSPACE => Ok(c"KP_WORKSPACE"),
            KP_PREPARED => Ok(c"KP_PREPARED"),
            role => Err(Failure::unrecognized(format_args!("`role` is {role}"))),
        }
    }

    /// # Safety
    ///
    /// Its name is live or null.
    #[inline(always)]
    unsafe fn check(&self) -> Result<(&CStr, Argument)> {
        // SAFETY: the caller's promise is passed on.
        let name = unsafe { self.name()? };
        let dtype = match (self.role, self.dtype) {
            (KP_WORKSPACE | KP_PREPARED, 0) => DType::U8,
            (_, dtype) => DType::required(dtype, "dtype").map_err(|failure| failure.in_argument(name))?,
        };
        if self.data.is_null() && (self.elements > 0 || self.role == KP_SCALAR) {
            return Err(bad_data(name, "is a null pointer"));
        }
        let buffer = Buffer::new(self.data as u64, dtype, self.elements);
        let argument = match self.role {
            KP_SCALAR => Argument::Scalar(self.data, dtype),
            KP_WORKSPACE => Argument::Workspace(buffer),
            KP_PREPARED => Argument::Prepared(buffer),
            _ => Argument::Buffer(buffer),
        };
        Ok((name, argument))
    }
}

impl Ordered<'_> {
    fn set(&mut self, name: &CStr, value: RawArgument) -> Result<()> {
        let names = self.interface.parameters.iter().map(|parameter| parameter.name.as_str());
        match names.clone().zip(&mut self.values).find(|(known, _)| known.as_bytes() == name.to_bytes()) {
            Some((_, place)) => fill(place, value, name),
            None => {
                let (operation, name, known) =
                    (self.interface.name, name.to_string_lossy(), Vec::from_iter(names));
                Err(Failure::argument(format_args!(
                    "`{operation}` takes no argument `{name}`, only {}",
                    known.join(", ")
                )))
            }
        }
    }

    /// A value for every parameter.
    pub fn complete(&self) -> Result<impl Iterator<Item = RawArgument>> {
        let all = self.interface.parameters.iter().zip(&self.values);
        if let Some((missing, _)) = all.clone().find(|(_, value)| value.is_none()) {
            let (operation, name) = (self.interface.name, missing.name);
            return Err(Failure::argument(format_args!("`{operation}` needs `{name}`, which was not given")));
        }
        Ok(all.filter_map(|(_, value)| *value))
    }

    /// The address of every buffer. One that was not given counts as aligned.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let all = self.interface.parameters.iter().zip(&self.values);
        let buffers = all.filter(|(parameter, _)| parameter.buffer.is_some());
        buffers.map(|(_, value)| value.and_then(RawArgument::address).unwrap_or(0))
    }
}

#[inline]
fn fill<T>(place: &mut Option<T>, value: T, name: &CStr) -> Result<()> {
    match place.replace(value) {
        None => Ok(()),
        Some(_) => Err(Failure::argument(format_args!("`{}` is given twice", name.to_string_lossy()))),
    }
}

#[cold]
fn refusal(operation: &str, what: &str, name: &CStr) -> Failure {
    Failure::argument(format_args!("`{operation}` takes no {what} `{}`", name.to_string_lossy()))
}

#[cold]
fn bad_data(name: &CStr, fault: &str) -> Failure {
    Failure::new(KP_ERROR_BUFFER, format_args!("the data of `{}` {fault}", name.to_string_lossy()))
}
