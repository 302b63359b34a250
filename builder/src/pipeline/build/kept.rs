//! The tables that are taken over from the previous pack, since no GPU is at hand to time their kernels again.

use std::collections::BTreeMap;

use kernelpack::{Pack, Source, format::Contents};

use crate::{
    Error, Result,
    input::gpu::properties,
    pack::merge,
    pipeline::{
        log::{Finish, Keys, Log, Subject},
        profile::Profile,
        stale,
        sweep::{self, Task},
        timing::Sources,
    },
    support::Progress,
};

/// The key of the note that names such tables.
const NOTE: &str = "kept";

pub(super) struct Kept {
    pub tasks: Vec<Task>,
    /// Whether they may have been made for other shapes, pins or budgets.
    pub is_of_another_profile: bool,
    /// Those tables and their kernels.
    pack: Pack,
}

impl Kept {
    /// The tables of built-in operations that were timed on a GPU, where that is not attached and the logs have no
    /// sweep of today's kernels. A user's kernel that has changed is meant to, and is never kept.
    pub fn new(
        previous: &Pack,
        profile: &Profile,
        log: &Log,
        sources: &Sources,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let mut contents = previous.contents().map_err(Error::input)?;
        let (mut tasks, mut tables, mut names, mut keys) =
            (Vec::new(), Vec::new(), Vec::new(), Keys::default());
        for (job, gpu) in sweep::tables(profile) {
            let (operation, spec) = (profile.jobs[job].operation.as_ref(), &profile.gpus[gpu]);
            let old = contents.tables.iter().find(|(signature, tuned, table)| {
                signature == operation.signature()
                    && contents.gpus[usize::from(*tuned)].properties == properties(spec)
                    && table.source != Source::Modelled
            });
            let can_be_kept =
                contents.operations.iter().all(|(own, _)| own.signature.as_str() != operation.signature())
                    && sources.attached_as(spec).is_none();
            let Some(old @ (signature, _, table)) = old.filter(|_| can_be_kept) else { continue };
            let is_current = |finish: &Finish| {
                let pool =
                    sweep::current_pool(operation, &properties(spec), finish, |all| keys.of(all, None));
                pool.len() == finish.pool.len()
            };
            let subjects =
                [Source::Measured, table.source].map(|source| Subject::new(signature, spec, source));
            if subjects.iter().flat_map(|subject| log.finishes(subject)).any(is_current) {
                continue;
            }
            let [_, subject] = subjects;
            progress.note(format_args!(
                "{subject}: the {} table is kept from the previous pack with its kernels, since the logs have no \
                 sweep of today's",
                table.source
            ));
            names.push(subject.to_string());
            tasks.push((job, gpu, table.source));
            tables.push(old.clone());
        }
        if tasks.is_empty() {
            return Ok(None);
        }
        let is_of_another_profile = !stale::is_swept_for(previous, profile);
        if is_of_another_profile {
            progress.note(
                "the previous pack is from another profile, so the kept tables follow its shapes, pins and \
                 `max_kernels`, and `check` will call the new pack stale",
            );
        }
        let notes = BTreeMap::from([(NOTE.into(), names.join("; "))]);
        contents = Contents { notes, tables, operations: Vec::new(), ..contents };
        Ok(Some(Self { tasks, is_of_another_profile, pack: contents.to_pack().map_err(Error::failed)? }))
    }

    /// The pack of these tables and the new ones.
    pub fn joined_to(&self, new: &Contents) -> Result<Pack> {
        let packs = [
            ("the previous pack", self.pack.clone()),
            ("the new one", new.to_pack().map_err(Error::failed)?),
        ];
        Ok(merge::merge(&packs.map(|(name, pack)| (name.to_owned(), pack)), false)?.0)
    }
}
