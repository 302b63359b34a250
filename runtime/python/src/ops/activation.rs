//! The argument `activation`: a name, or a tuple of a name and its parameters.

use kernelpack::Activation;
use pyo3::{
    prelude::*,
    types::{PyString, PyTuple},
};

use super::Object;
use crate::error::{Result, raise};

#[derive(Clone, Copy)]
pub enum Activator {
    Named(Activation),
    Clamp { least: f64, most: f64 },
    LeakyRelu { slope: f64 },
}

impl Activator {
    #[inline]
    pub fn parse(argument: Option<&Object>) -> Result<Self> {
        let Some(argument) = argument else { return Ok(Self::Named(Activation::Identity)) };
        match argument.cast::<PyString>() {
            Ok(name) => Ok(Self::Named(name.to_str()?.parse()?)),
            Err(_) => Self::with_parameters(argument),
        }
    }

    /// Gives it to a problem, by the one of these three methods that it needs.
    #[inline]
    pub fn apply<P>(
        self,
        problem: P,
        named: impl FnOnce(P, Activation) -> P,
        clamp: impl FnOnce(P, f64, f64) -> P,
        leaky_relu: impl FnOnce(P, f64) -> P,
    ) -> P {
        match self {
            Self::Named(activation) => named(problem, activation),
            Self::Clamp { least, most } => clamp(problem, least, most),
            Self::LeakyRelu { slope } => leaky_relu(problem, slope),
        }
    }

    fn with_parameters(argument: &Object) -> Result<Self> {
        const FORMS: &str = r#"a name, ("clamp", least, most) or ("leaky-relu", slope)"#;
        let parts = |tuple: &Bound<PyTuple>| {
            let numbers = tuple.iter().skip(1).map(|one| one.extract().ok()).collect::<Option<Vec<f64>>>()?;
            Some((tuple.get_item(0).ok()?.extract::<String>().ok()?, numbers))
        };
        let Some((name, parameters)) = argument.cast().ok().and_then(parts) else {
            raise!(PyTypeError, "`activation` is {argument:?}, but must be {FORMS}");
        };
        match (name.parse()?, &*parameters) {
            (Activation::Clamp, &[least, most]) => Ok(Self::Clamp { least, most }),
            (Activation::LeakyRelu, &[slope]) => Ok(Self::LeakyRelu { slope }),
            _ => raise!(PyValueError, "`activation` is {argument:?}, but must be {FORMS}"),
        }
    }
}
