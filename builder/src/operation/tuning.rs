//! A space of configurations that are compiled, and compared with the reference, only when they are wanted.

use std::collections::BTreeMap;

use kernelpack::format::Frame;

use super::{Candidate, Shape};
use crate::{Result, input::table::Value};

/// Milliseconds by shape and by parameters. What failed is not here.
pub type ImportedTimes = BTreeMap<Shape, BTreeMap<String, f64>>;

/// The configurations of one table, each named by its position.
pub trait Tuning {
    /// The one with these parameters.
    fn find(&self, params: &str) -> Option<usize>;
    /// Those that are legal for a call.
    fn legal(&self, frame: &Frame) -> Vec<usize>;
    /// A configuration's place in the search's space.
    fn point(&self, index: usize) -> Vec<Value>;
    fn params(&self, index: usize) -> &str;
    fn is_tried(&self, index: usize) -> bool;
    /// `None` unless [`Tuning::prepare`] has found it to compile and to be right.
    fn candidate(&self, index: usize) -> Option<&Candidate>;
    /// The parameters of each that was rejected, and why.
    fn rejected(&self) -> Vec<(&str, &str)>;
    /// Compiles and checks, in parallel, those that have not been tried.
    fn prepare(&mut self, indices: &[usize]) -> Result<()>;
    /// As `prepare`, and rejects those that the assembler refuses, that have too many registers to launch, or that
    /// are wrong on the profile's own shapes. That takes far longer, so it is for the few that may go into the pack.
    fn confirm(&mut self, indices: &[usize]) -> Result<()>;
    /// Rejects configurations that have failed while they were timed, and settles the required ones anew.
    fn replace(&mut self, failed: &[&Candidate]) -> Result<()>;
    /// What the user should know of a table with this pool: what it cannot take, what keeping the rest costs, and
    /// what the comparisons did not show.
    fn caveats(&self, pool: &[Candidate], max_kernels: usize) -> Result<Vec<String>>;
}
