//! What the runtime takes from the heap.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    hint::black_box,
};

use kernelpack::{DType, Gemm, Planner, cudarc_0_19::Operands};
use kernelpack_ampere::PACK;
use kernelpack_tests::gpu;

use crate::rig::{Product, Rig};

thread_local!(static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) });
thread_local!(static FREED_BYTES: Cell<usize> = const { Cell::new(0) });

/// Counts what each thread asks for. The stand-in is a library of its own, and is not counted.
struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED_BYTES.set(FREED_BYTES.get() + layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn bytes_allocated_by<T>(work: impl FnOnce() -> T) -> usize {
    let before = ALLOCATED_BYTES.get();
    black_box(work());
    ALLOCATED_BYTES.get() - before
}

/// What is still allocated while the result lives.
fn bytes_held_by<T>(work: impl FnOnce() -> T) -> usize {
    let (allocated, freed) = (ALLOCATED_BYTES.get(), FREED_BYTES.get());
    let _result = black_box(work());
    (ALLOCATED_BYTES.get() - allocated) - (FREED_BYTES.get() - freed)
}

#[test]
fn planning_allocates_nothing() {
    let planner = Planner::new(&PACK.open().unwrap(), gpu("a100")).unwrap();
    let plan_all = || {
        for (dtype, size) in DType::ALL.iter().flat_map(|dtype| (0..40).map(move |size| (*dtype, size))) {
            let planned = planner.plan(&Gemm::new(dtype, size * size, 4096 / (size + 1), 1 << (size % 33)));
            assert!(planned.is_ok() || size % 33 > 30 || !matches!(dtype, DType::F16 | DType::F32));
        }
    };
    assert_eq!(bytes_allocated_by(plan_all), 0);
}

#[test]
fn planning_in_a_pack_behind_the_first_allocates_nothing() {
    let mut narrow = PACK.open().unwrap().contents().unwrap();
    narrow.tables.retain(|(signature, ..)| signature == "gemm/f16/NN");
    narrow.tables.iter_mut().for_each(|(.., table)| table.tree.ranges[0].max = 8);
    narrow.kernels.iter_mut().for_each(|kernel| (kernel.ptx, kernel.cubins) = Default::default());
    let planner =
        Planner::with_packs(&[narrow.to_pack().unwrap(), PACK.open().unwrap()], gpu("a100")).unwrap();
    let pack_for = |m| planner.plan(&Gemm::new(DType::F16, m, 512, 512)).unwrap().choice().pack;
    assert_eq!(bytes_allocated_by(|| assert_eq!([8, 512].map(pack_for), [0, 1])), 0);
}

#[test]
fn after_preparing_a_launch_allocates_nothing() {
    let rig = Rig::new("h100", &kernelpack_hopper::PACK);
    rig.kernels.prepare(&Gemm::new(DType::F16, 1, 1, 1)).unwrap();
    let mut workspace = rig.stream.alloc_zeros::<u8>(Gemm::DEFAULT_WORKSPACE_BYTES).unwrap();
    for (m, n, k) in [(256, 256, 64), (8, 16, 8192), (3, 5, 7)] {
        let mut product = Product::new(&rig, m, n, k);
        let Product { gemm, a, b, c, .. } = &mut product;
        let launch = || {
            let plan = rig.kernels.plan(gemm).unwrap();
            rig.kernels.launch(&rig.stream, &plan, Operands::new(a, b, c).workspace(&mut workspace)).unwrap();
        };
        assert_eq!(bytes_allocated_by(launch), 0);
        assert!(product.is_right(&rig));
    }
}

#[test]
fn frames_that_are_not_used_take_no_memory() {
    let pack = PACK.open().unwrap();
    let largest_frame = pack.directory().sections.iter().map(|section| section.expanded_bytes).max().unwrap();
    let first_image = || {
        let planner = Planner::on_demand(&[PACK.open().unwrap()], gpu("a100")).unwrap();
        let chosen = planner.configuration(planner.choose(&Gemm::new(DType::F16, 64, 64, 64)).unwrap());
        let kernel = chosen.unwrap().launches().next().unwrap().kernel;
        let pack = &planner.packs()[0];
        pack.image(pack.directory().kernels[kernel as usize].cubins[0].1).unwrap();
        planner
    };
    assert!(pack.directory().sections.iter().filter(|s| s.expanded_bytes > largest_frame / 2).count() > 10);
    let held = bytes_held_by(first_image);
    assert!(held < 2 * largest_frame as usize, "{held} bytes, with frames of up to {largest_frame}");
}
