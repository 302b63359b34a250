//! The modelled tables of the previous pack that would come out the same, and so need no sweep, fit or verification.

use std::collections::BTreeMap;

use kernelpack::{
    Pack,
    format::{Configuration, Table, TableEntry},
};
use rayon::prelude::*;

use super::{Options, tables::Fitted};
use crate::{
    Error, Result,
    input::gpu::properties,
    pack::current_candidate,
    pipeline::{
        profile::{Job, Profile},
        sweep,
    },
    support::{Digest, Progress},
    toolchain::ptxas::Assembler,
};

/// Both maps are by the index of a job in the profile.
#[derive(Default)]
pub(super) struct Reuse {
    pub tables: BTreeMap<usize, Vec<Fitted>>,
    /// What a job's tables are marked with, for the next build.
    pub fingerprints: BTreeMap<usize, String>,
}

impl Reuse {
    /// Looks for the tables of these jobs in the pack that the new one replaces.
    pub fn find(profile: &Profile, jobs: &[usize], options: &Options, progress: &Progress) -> Result<Self> {
        let mut reuse = Self::default();
        progress.stage("Comparing", jobs.len());
        for &index in jobs {
            let job = &profile.jobs[index];
            let fingerprint = fingerprint(profile, job, options.assembler)?;
            if let Some(previous) = options.replaces
                && let Some(tables) = tables(previous, profile, job, &fingerprint)?
            {
                reuse.tables.insert(index, tables);
            }
            reuse.fingerprints.insert(index, fingerprint);
            progress.step();
        }
        Ok(reuse)
    }
}

/// Names what decides a signature's modelled tables: the profile, the tools, and the model's view of its space.
fn fingerprint(profile: &Profile, job: &Job, assembler: Option<&Assembler>) -> Result<String> {
    let tools = (env!("CARGO_PKG_VERSION"), assembler.map(Assembler::version));
    let inputs =
        (profile.sweep_digest(job), &profile.gpus, profile.max_bytes, job.operation.contract(), tools);
    Ok(Digest::of(&(inputs, sweep::space_digest(profile, job)?)).to_string())
}

/// A signature's tables, if the pack has all with this fingerprint, and their kernels and launches are today's.
fn tables(previous: &Pack, profile: &Profile, job: &Job, fingerprint: &str) -> Result<Option<Vec<Fitted>>> {
    let (directory, operation) = (previous.directory(), job.operation.as_ref());
    let reuse = |&gpu: &usize| {
        let own = properties(&profile.gpus[gpu]);
        let is_own = |entry: &TableEntry| {
            entry.signature == operation.signature()
                && directory.gpus[usize::from(entry.gpu)].properties == own
        };
        let table = directory.tables.iter().position(is_own).map(|index| previous.table(index));
        let table = table.transpose().map_err(Error::input)?;
        let Some(table) = table.filter(|table| table.fingerprint.as_deref() == Some(fingerprint)) else {
            return Ok(None);
        };
        let candidate = |packed: &Configuration| current_candidate(previous, operation, packed, &own);
        let candidates: Option<Vec<_>> =
            table.configurations.par_iter().map(candidate).collect::<Result<_>>()?;
        Ok(candidates.map(|candidates| {
            let configurations = candidates.iter().map(|one| one.recipe.configuration.clone()).collect();
            Fitted { gpu, table: Table { configurations, ..table }, candidates }
        }))
    };
    job.gpus.iter().map(reuse).collect()
}
