//! Timings that are looked up in another tool's results.

use std::collections::BTreeMap;

use super::{Outcome, Record, Request, Timer, from_ms};
use crate::{
    Result,
    operation::{Candidate, ImportedTimes, Names},
};

pub(crate) struct ImportedTimer<'a> {
    pub names: Names,
    pub times: &'a ImportedTimes,
}

impl Timer for ImportedTimer<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        requests.iter().enumerate().try_for_each(|(index, request)| {
            let times = self.times.get(&self.names.sizes(&request.call.frame));
            let outcome = |candidate: &&Candidate| {
                Some(Outcome { time: from_ms(*times?.get(candidate.params())?), spread: None, cause: None })
            };
            record(index, &request.candidates.iter().map(outcome).collect::<Vec<_>>())
        })
    }
}
