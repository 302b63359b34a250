//! `run`'s flags for a user's operation.

use std::path::{Path, PathBuf};

use kernelpack::{
    DType, Pack,
    format::{Access, Interface},
};

use super::testing::{self, encode};
use crate::{
    Error, Result,
    input::array::{Array, element},
    operation::{Arrays, Flags},
};

/// One of the pack's own operations. `-o` gets its first output
#[derive(clap::Args)]
pub(super) struct ByArrays {
    /// Its name in the profile
    name: String,

    /// A size for each of its dimensions
    #[arg(long, value_name = "SIZES", value_delimiter = ',', required = true)]
    shape: Vec<usize>,

    /// A .npy file for a buffer or a constant, or a number for a scalar; one for each that the operation reads
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = assignment)]
    inputs: Vec<(String, String)>,

    /// The .npy file to write a further output to; may be repeated
    #[arg(long = "further-output", value_name = "NAME=FILE", value_parser = assignment)]
    further_outputs: Vec<(String, String)>,
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| Error::input("write a name and a value, such as x=x.npy"))?;
    Ok((name.trim().into(), value.into()))
}

/// Refuses a name that is not `known`, or is given twice.
fn check_names(flag: &str, given: &[(String, String)], known: &[&str]) -> Result<()> {
    for (index, (name, _)) in given.iter().enumerate() {
        if !known.contains(&name.as_str()) {
            return Err(Error::input(format!("{flag} takes [{}] here, and not `{name}`", known.join(", "))));
        }
        if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::input(format!("{flag} has `{name}` twice")));
        }
    }
    Ok(())
}

impl ByArrays {
    fn input(&self, name: &str, example: &str) -> Result<&str> {
        let value = self.inputs.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
        value
            .ok_or_else(|| Error::input(format!("`{name}` is missing; add, say, `--input {name}={example}`")))
    }

    fn array(&self, name: &str, dtype: DType, elements: u64) -> Result<Array> {
        let array = Array::read(Path::new(self.input(name, &format!("{name}.npy"))?))?;
        match array.values.len() {
            count if count as u64 == elements => array.check_fits(dtype).map(|()| array),
            count => Err(array
                .error(format_args!("it has {count} elements, but this shape makes `{name}` {elements}"))),
        }
    }

    /// An integer is read as one, since a float would round the low bits of a seed.
    fn scalar_bits(&self, name: &str, dtype: DType) -> Result<u64> {
        let (text, bits) = (self.input(name, "1")?.trim(), 8 * dtype.bytes());
        let value = match element::limits(dtype) {
            Some([least, _]) => {
                let range = i128::from(least)..i128::from(least) + (1 << bits);
                text.parse().ok().filter(|value| range.contains(value)).map(|value: i128| value as u64)
            }
            None => text.parse().ok().map(|value| element::bits(dtype, value)),
        };
        value.ok_or_else(|| Error::input(format!("`{name}` is a {dtype}, which `{text}` is not")))
    }

    fn check_names(&self, interface: &Interface) -> Result<()> {
        let is_read = |access| matches!(access, None | Some(Access::In | Access::InOut));
        let read =
            interface.parameters.iter().filter(|one| is_read(one.buffer.as_ref().map(|(access, _)| *access)));
        let read = read.map(|one| one.name).chain(interface.constants.iter().map(|one| one.name));
        check_names("--input", &self.inputs, &Vec::from_iter(read.map(|name| name.as_str())))?;
        let further = interface.buffers().filter(|(_, access, _)| *access != Access::In).skip(1);
        check_names(
            "--further-output",
            &self.further_outputs,
            &Vec::from_iter(further.map(|one| one.0.name.as_str())),
        )
    }
}

impl Flags for ByArrays {
    type Described = Arrays;

    fn read(self, pack: &Pack) -> Result<Arrays> {
        let problem = pack.custom(&self.name, &self.shape).map_err(Error::input)?;
        let interface = problem.interface();
        self.check_names(interface)?;
        let scalars = interface.parameters.iter().filter(|one| one.buffer.is_none());
        let scalars =
            scalars.map(|one| self.scalar_bits(one.name.as_str(), one.dtype)).collect::<Result<Vec<_>>>()?;
        let operands =
            testing::operands(interface, &Vec::from_iter(self.shape.iter().map(|&size| size as i64)));
        let operands = operands.ok_or_else(|| Error::input("this shape leaves a buffer no length"))?;

        // An output is flat, unless it is an input too and so has a shape.
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (place, (operand, (_, access, _))) in (0..).zip(operands.iter().zip(interface.buffers())) {
            let is_read = matches!(access, Access::In | Access::InOut);
            let array =
                is_read.then(|| self.array(operand.name, operand.dtype, operand.elements)).transpose()?;
            let shape = array.as_ref().map_or(vec![operand.elements as usize], |array| array.shape.clone());
            outputs.extend((access != Access::In).then_some((place, shape)));
            inputs.push((place, array));
        }
        let ((first, shape), further) =
            outputs.split_first().ok_or_else(|| Error::input("it has no output"))?;
        let mut arrays =
            Arrays::new(&problem.scalars(scalars), shape.clone(), 0)?.with_operands(operands.clone(), *first);
        for (place, shape) in further {
            let file =
                self.further_outputs.iter().find(|(name, _)| name == operands[usize::from(*place)].name);
            arrays = arrays.with_output(*place, shape, file.map(|(_, file)| PathBuf::from(file)));
        }
        for constant in &interface.constants {
            let array = self.array(constant.name.as_str(), constant.dtype, constant.elements.into())?;
            arrays.constants.push((constant.name.to_string(), encode(constant.dtype, array.values)));
        }
        inputs.into_iter().try_fold(arrays, |arrays, (place, array)| arrays.with(place, array, None))
    }
}
