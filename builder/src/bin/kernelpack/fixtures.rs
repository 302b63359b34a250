//! `kernelpack fixtures`.

use std::{collections::BTreeMap, path::PathBuf};

use kernelpack_builder::{
    Error, Result,
    device::Attached,
    fixtures::{self, Verdict},
};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:
  kernelpack fixtures builder/emulator/tests/corpus")]
pub struct Args {
    /// A fixture's folder, or a folder of them. They are code: run only those that you trust
    #[arg(value_name = "FOLDER", required = true)]
    folders: Vec<PathBuf>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let folders = fixtures::find(&args.folders)?;
    let attached = Attached::open()
        .map_err(|cause| Error::failed(format!("there is no GPU to run them on: {cause}")))?;
    let verdicts =
        folders.iter().map(|folder| Ok((folder.display().to_string(), fixtures::run(folder, &attached)?)));
    let verdicts = verdicts.collect::<Result<BTreeMap<_, _>>>()?;
    let lines = verdicts.iter().map(|(folder, verdict)| match verdict {
        Verdict::Passed => format!("passed   {folder}\n"),
        Verdict::Skipped(cause) => format!("skipped  {folder}: {cause}\n"),
        Verdict::Failed(cause) => format!("FAILED   {folder}: {cause}\n"),
    });
    output.result(&json!({ "device": attached.name(), "fixtures": verdicts }), lines.collect::<String>())?;
    match verdicts.values().filter(|verdict| matches!(verdict, Verdict::Failed(_))).count() {
        0 => Ok(()),
        failed => Err(Error::failed(format!(
            "{failed} of {} fixtures failed on {}",
            verdicts.len(),
            attached.name()
        ))),
    }
}
