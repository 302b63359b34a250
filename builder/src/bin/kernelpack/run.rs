//! `kernelpack run`.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use kernelpack::{DType, Pack};
use kernelpack_builder::{
    Error, Result,
    array::Array,
    device::{Attached, Device, Launched},
    explain::Decision,
    inspect,
    operation::{Arrays, Lowered},
    ops::Described,
};
use serde_json::{Value, json};

use crate::{
    destination,
    output::{self, Output},
    problem, verify,
};

#[derive(clap::Args)]
#[command(
    subcommand_value_name = "OPERATION",
    subcommand_help_heading = "Operations",
    disable_help_subcommand = true
)]
#[command(after_help = "Example:
  kernelpack run kernels.kpack gemm --a x.npy --b w.npy --layout NT --bias b.npy --activation gelu -o y.npy")]
pub struct Args {
    /// The pack. It is code: run only one that you trust
    pack: PathBuf,

    /// The .npy file to write
    #[arg(short, long, global = true, value_name = "OUT.npy")]
    output: Option<PathBuf>,

    /// Run on the emulator as this GPU [default: the attached GPU, else the pack's first, emulated]
    #[arg(long, global = true, value_name = "GPU")]
    emulate: Option<String>,

    /// Fail if there is no GPU, and never emulate
    #[arg(long, global = true, conflicts_with_all = ["emulate", "counters"])]
    require_gpu: bool,

    /// Print what the emulator counts in each launch
    #[arg(long, global = true)]
    counters: bool,

    /// Run this configuration, as `dump --format params` prints it, and not the pack's choice
    #[arg(long, global = true)]
    params: Option<String>,

    #[command(subcommand)]
    operation: Described<Arrays>,
}

impl Args {
    fn device(&self, pack: &Pack) -> Result<Device> {
        if let Some(name) = &self.emulate {
            return problem::named_gpu(pack, name).map(Device::emulated);
        }
        match Attached::open() {
            Ok(attached) if self.counters => Ok(Device::emulated(attached.gpu())),
            Ok(attached) => Ok(Device::Attached(attached)),
            Err(cause) if self.require_gpu => Err(verify::required(&cause)),
            Err(cause) => {
                let doing = format!("there is no GPU ({cause}), so emulating");
                problem::first_gpu(pack, &self.pack, &doing, "--emulate").map(Device::emulated)
            }
        }
    }
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let path: &Path = args.output.as_ref().ok_or(Error::input("name the file to write with `-o OUT.npy`"))?;
    destination::check(path, [&args.pack])?;
    let pack = inspect::open(&args.pack)?;
    let arrays = args.operation.read(&pack)?;
    let paths = Vec::from_iter([path].into_iter().chain(arrays.further_paths.iter().map(PathBuf::as_path)));
    for (earlier, further) in paths.iter().enumerate().skip(1) {
        destination::check(further, [&args.pack])?;
        if paths[..earlier].contains(further) {
            return Err(Error::input(format!(
                "{} is named for two outputs; name another file",
                further.display()
            )));
        }
    }
    arrays.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    let device = args.device(&pack)?;
    let decision = Decision::new(&pack, device.gpu(), &Lowered(&arrays.call), args.params.as_deref())?;
    let params = decision.explain()?.params;
    let (results, launches) = arrays.run(&device, decision.planner, &decision.plan)?;
    results.iter().zip(&paths).try_for_each(|(result, path)| result.write(path))?;

    let (Array { shape, dtype, .. }, place) = (&results[0], device.name());
    let kind = dtype.map_or("", DType::name);
    let code = device.take_loaded().and_then(|loaded| loaded.code());
    let how = code.map(|code| format!(", as {code},")).unwrap_or_default();
    let mut text =
        format!("Wrote {}: {shape:?} of {kind}, from {place}{how} with {params}\n", path.display());
    for (result, path) in results.iter().zip(&paths).skip(1) {
        let _ = writeln!(text, "Wrote {}: {:?}, {}", path.display(), result.shape, result.name);
    }
    let mut report =
        json!({ "shape": shape, "dtype": dtype, "device": place, "code": code, "params": params });
    if args.counters {
        for Launched { entry, counters, .. } in &launches {
            let _ = write!(text, "\n{entry}\n{counters}\n");
        }
        report["launches"] = launches.iter().map(counted).collect();
    }
    output.result(&report, text)
}

fn counted(Launched { entry, geometry, counters }: &Launched) -> Value {
    let total = &counters.total;
    let instructions = total.instructions.iter().map(|(class, count)| (class.name(), count));
    json!({
        "entry": entry,
        "grid": geometry.grid,
        "block": geometry.block,
        "warp_instructions": Value::from_iter(instructions),
        "tensor_multiply_adds": total.multiply_adds,
        "shared_requests": total.shared_requests,
        "bank_conflicts": total.bank_conflicts,
        "global_sectors": total.global_sectors,
        "global_bytes": total.global_bytes,
    })
}
