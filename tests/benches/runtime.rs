//! What the runtime costs an application, each as a ratio within this run. It fails above a limit.

mod ratios;

use std::{collections::HashMap, error::Error, fs, hint::black_box, process::ExitCode, time::Duration};

use criterion::Criterion;
use kernelpack::{DType, Gemm, Layout, Pack, Planner, format::Span};
use kernelpack_ampere::PACK;
use kernelpack_tests::gpu;
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use xshell::{Shell, cmd};

use self::ratios::{fastest_in_turn, holds};

const SHAPES: usize = 1024;
const MOST_ADDED_BYTES: u64 = 750_000;

fn fastest<T>(criterion: &mut Criterion, name: &str, mut work: impl FnMut() -> T) -> Option<Duration> {
    fastest_in_turn(criterion, name, [&mut || _ = black_box(work())])[0]
}

/// Sizes up to 8,192, spread logarithmically. Three in four are aligned.
fn shapes() -> Vec<(u32, u32, u32)> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut shapes = std::collections::BTreeSet::new();
    while shapes.len() < SHAPES {
        let grain = if rng.random_bool(0.75) { 8 } else { 1 };
        let mut size = |least: f64| (rng.random_range(least..13.0).exp2() as u32).next_multiple_of(grain);
        shapes.insert((size(0.0), size(4.0), size(4.0)));
    }
    let mut shapes = Vec::from_iter(shapes);
    shapes.shuffle(&mut rng);
    shapes
}

fn planning(criterion: &mut Criterion) -> Result<bool, Box<dyn Error>> {
    let (planner, shapes) = (Planner::new(&PACK.open()?, gpu("a100"))?, shapes());
    let gemm = |&(m, n, k): &_| Gemm::new(DType::F16, m as usize, n as usize, k as usize).layout(Layout::NT);
    let map = shapes.iter().map(|shape| Ok((*shape, planner.choose(&gemm(shape))?)));
    let map: HashMap<(u32, u32, u32), _> = map.collect::<kernelpack::Result<_>>()?;
    let mut each = |name, work: &dyn Fn(&(u32, u32, u32))| {
        fastest(criterion, name, || black_box(&shapes).iter().for_each(work))
    };
    let lookup = each("1024 lookups in a HashMap", &|shape| _ = black_box(map.get(shape)));
    let choice = each("1024 choices", &|shape| _ = black_box(&planner.choose(black_box(&gemm(shape)))));
    let plan = each("1024 plans", &|shape| _ = black_box(&planner.plan(black_box(&gemm(shape)))));
    Ok(holds("choosing", choice, lookup, 10.0) & holds("planning", plan, lookup, 30.0))
}

/// All that binding and a first launch do before the driver gets an image.
fn first_image() -> Result<(Pack, Span), Box<dyn Error>> {
    let (pack, a100) = (PACK.open()?, gpu("a100"));
    let planner = Planner::on_demand(std::slice::from_ref(&pack), a100)?;
    let plan = planner.plan(&Gemm::new(DType::F16, 4096, 4096, 4096))?;
    let launch = planner.configuration(plan.choice()).and_then(|chosen| chosen.launches().next());
    let kernel = &pack.directory().kernels[launch.ok_or("no launch")?.kernel as usize];
    let cubin = *kernel.cubins_for(a100.capability).next().ok_or("no cubin")?;
    black_box(pack.image(cubin)?);
    Ok((pack, cubin))
}

fn starting(criterion: &mut Criterion) -> Result<bool, Box<dyn Error>> {
    let (pack, cubin) = first_image()?;
    let from_frame = &pack.directory().sections[cubin.section as usize..];
    let start = pack.as_bytes().len() - from_frame.iter().map(|s| s.stored_bytes as usize).sum::<usize>();
    let (stored, bytes) =
        (&pack.as_bytes()[start..][..from_frame[0].stored_bytes as usize], from_frame[0].expanded_bytes);
    let frame = fastest(criterion, "one frame", || zstd::bulk::decompress(stored, bytes as usize).unwrap());
    Ok(holds("starting", fastest(criterion, "first image", || first_image().unwrap()), frame, 3.0))
}

/// The first example against a program that only prints. So what it uses of cudarc counts as the runtime's.
fn size() -> Result<bool, Box<dyn Error>> {
    let (shell, example) = (Shell::new()?, env!("CARGO_BIN_EXE_gemm"));
    let folder = shell.create_temp_dir()?;
    shell.change_dir(folder.path());
    cmd!(shell, "rustc - -O -C strip=symbols -o bare").stdin("fn main() { println!(); }").quiet().run()?;
    cmd!(shell, "strip {example} -o example").quiet().run()?;
    let bytes = |name| fs::metadata(folder.path().join(name)).map(|file| file.len());
    let added = bytes("example")? - bytes("bare")? - PACK.open()?.as_bytes().len() as u64;
    println!("size: the runtime adds {added} bytes; the limit is {MOST_ADDED_BYTES}");
    Ok(added <= MOST_ADDED_BYTES)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut criterion = Criterion::default().configure_from_args();
    let all_hold = planning(&mut criterion)? & starting(&mut criterion)? & size()?;
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
