//! Timings that are looked up in another tool's results.

use std::collections::BTreeMap;

use kernelpack_kernels::KernelId;

use super::{Outcome, Record, Request, Timer, from_ms};
use crate::{
    Result,
    operation::Candidate,
    ops::custom::{Custom, Imported},
};

pub(crate) struct ImportedTimer<'a> {
    pub custom: &'a Custom,
    pub imported: &'a Imported,
}

impl Timer for ImportedTimer<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    fn is_ready(&mut self, _: &KernelId, _: bool) -> bool {
        true
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        requests.iter().enumerate().try_for_each(|(index, request)| {
            let times = self.imported.times.get(&self.custom.shape(&request.call.frame));
            let outcome = |candidate: &&Candidate| {
                Some(Outcome { time: from_ms(*times?.get(candidate.params())?), spread: None, cause: None })
            };
            record(index, &request.candidates.iter().map(outcome).collect::<Vec<_>>())
        })
    }
}
