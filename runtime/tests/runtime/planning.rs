//! Matching a GPU, and choosing a configuration.

use kernelpack::{
    Capability, DType, Error, Gemm, Gpu, Match, Planner, Reason,
    format::{Contents, Expr, Var, gemm},
};

use crate::fixture::{A100, H100, contents, f32_gemm, narrow, planner, race};

#[track_caller]
fn check(gpu: Gpu, gemm: Gemm, params: &str, reason: Reason) {
    let planner = planner(gpu);
    let choice = planner.plan(&gemm).unwrap().choice();
    assert_eq!(choice, planner.choose(&gemm).unwrap());
    assert_eq!((planner.params(choice).unwrap(), choice.reason), (params, reason));
}

#[test]
fn the_tree_decides_within_its_range() {
    check(A100, f32_gemm(64, 64, 64), "split", Reason::Predicted);
    check(A100, f32_gemm(65, 64, 64), "wide", Reason::Predicted);
    check(A100, f32_gemm(10_001, 64, 64), "general", Reason::Robust);
}

#[test]
fn a_race_gives_the_ranking_of_the_tiles_that_cost_least() {
    let mut contents = contents();
    contents.tables.iter_mut().for_each(|(.., table)| table.tree.nodes[1] = race(0, &[0, 1]));
    let planner = Planner::new(&contents.to_pack().unwrap(), A100).unwrap();
    let params = |m| planner.params(planner.choose(&f32_gemm(m, 64, 64)).unwrap()).unwrap();
    assert_eq!([32, 33, 48, 49].map(params), ["general", "split", "split", "general"]);
}

#[test]
fn a_pin_overrules_the_tree_where_it_is_legal() {
    check(A100, f32_gemm(4096, 64, 4096), "split", Reason::Pinned);
    check(A100, f32_gemm(4096, 64, 4097), "wide", Reason::Predicted);
    check(A100, f32_gemm(4096, 64, 4096).workspace_limit(0), "wide", Reason::Predicted);
}

#[test]
fn an_illegal_configuration_gives_way_to_the_next() {
    check(A100, f32_gemm(512, 7, 128), "general", Reason::Robust);
    check(A100, f32_gemm(512, 8, 128).alignments(16, 4, 16), "general", Reason::Robust);
    check(A100, f32_gemm(64, 64, 64).workspace_limit(64 * 64 * 4 - 1), "general", Reason::Predicted);
    let less_shared = Gpu::new(Capability::new(8, 6), 82, 101_376);
    check(less_shared, f32_gemm(512, 64, 64), "general", Reason::Robust);
}

#[test]
fn a_batch_invariant_problem_is_ranked_as_one_of_256_rows_and_launched_as_itself() {
    // Without the request these are predicted to be `split`, pinned to that, and out of range.
    for m in [1, 4096, 10_001] {
        let gemm = f32_gemm(m, 64, 4096).batch_invariant(true);
        check(A100, gemm, "wide", Reason::Predicted);
        check(A100, gemm.alignments(16, 4, 16), "general", Reason::Robust);
        let frame = planner(A100).plan(&gemm).unwrap().call().frame;
        assert_eq!([gemm::M, Var::FIRST_DERIVED].map(|var| frame.get(var) as usize), [m, m.div_ceil(64)]);
        assert_eq!(served(&together([narrow(), contents()], A100), gemm), (1, Reason::Predicted));
        assert_eq!(served(&together([narrow(), narrow()], A100), gemm), (0, Reason::Robust));
    }
}

#[test]
fn a_batch_invariant_problem_hides_its_batch_from_the_tree_and_shows_itself_to_guards() {
    let mut by_batch = contents();
    let table = &mut by_batch.tables[0].2;
    table.tree.features[0].expr = gemm::BATCH.into();
    table.configurations[1].guards.push(Expr::from(gemm::IS_BATCH_INVARIANT).equals(0));
    let planner = Planner::new(&by_batch.to_pack().unwrap(), A100).unwrap();
    let chosen = |is_invariant| {
        let gemm = |batch| f32_gemm(8, 64, 64).batch(batch).batch_invariant(is_invariant);
        [1, 100].map(|batch| planner.params(planner.choose(&gemm(batch)).unwrap()).unwrap())
    };
    assert_eq!([false, true].map(chosen), [["split", "wide"], ["general", "general"]]);
}

#[test]
fn a_gpu_gets_the_table_of_the_most_alike() {
    let matched = |major, minor, multiprocessors| {
        let planner = planner(Gpu::new(Capability::new(major, minor), multiprocessors, H100.shared_bytes));
        (planner.choose(&f32_gemm(1, 1, 1)).unwrap().table, planner.gpu_match())
    };
    assert_eq!(matched(9, 0, 132), (1, Match::Exact));
    assert_eq!(matched(9, 0, 114), (1, Match::SameArchitecture));
    assert_eq!(matched(8, 9, 132), (0, Match::SameArchitecture));
    assert_eq!(matched(12, 0, 108), (1, Match::Portable));
}

#[test]
fn a_strict_caller_refuses_a_poor_match() {
    let smaller = || planner(Gpu::new(H100.capability, 114, H100.shared_bytes));
    assert!(
        planner(H100).require(Match::Exact).is_ok() && smaller().require(Match::SameArchitecture).is_ok()
    );
    assert!(matches!(
        smaller().require(Match::Exact),
        Err(Error::PoorMatch { found: Match::SameArchitecture, signature: None, .. })
    ));
}

#[test]
fn an_exact_table_comes_before_that_of_an_earlier_pack() {
    let (mut cut_down, smaller) = (contents(), Gpu::new(A100.capability, 56, A100.shared_bytes));
    cut_down.gpus[0].properties = smaller;
    let packs = [cut_down.to_pack().unwrap(), contents().to_pack().unwrap()];
    let served_by = |gpu| Planner::with_packs(&packs, gpu).unwrap().choose(&f32_gemm(1, 1, 1)).unwrap().pack;
    assert_eq!([A100, smaller, Gpu::new(A100.capability, 107, A100.shared_bytes)].map(served_by), [1, 0, 0]);
}

#[test]
fn a_signature_goes_to_the_first_pack_that_has_it_for_the_nearest_capability() {
    let pack = |gpu: u16, signature: &str| {
        let mut contents = contents();
        contents.tables.retain(|table| table.1 == gpu);
        contents.tables[0].0 = signature.into();
        contents.to_pack().unwrap()
    };
    let packs =
        [pack(0, "gemm/f32/NN"), pack(1, "gemm/f32/NN"), pack(0, "gemm/f32/NN"), pack(0, "gemm/f16/NN")];
    let served_by = |gpu, dtype| {
        Planner::with_packs(&packs, gpu).unwrap().choose(&Gemm::new(dtype, 1, 1, 1)).unwrap().pack
    };
    assert_eq!([DType::F32, DType::F16].map(|dtype| served_by(A100, dtype)), [0, 3]);
    assert_eq!([DType::F32, DType::F16].map(|dtype| served_by(H100, dtype)), [1, 3]);
    assert!(matches!(Planner::with_packs(&[], A100), Err(Error::UnsupportedGpu { .. })));
}

fn together(packs: [Contents; 2], gpu: Gpu) -> Planner {
    Planner::with_packs(&packs.map(|pack| pack.to_pack().unwrap()), gpu).unwrap()
}

fn served(planner: &Planner, gemm: Gemm) -> (u16, Reason) {
    let choice = planner.plan(&gemm).unwrap().choice();
    assert!(choice == planner.choose(&gemm).unwrap() && planner.params(choice).is_some());
    (choice.pack, choice.reason)
}

#[test]
fn a_shape_goes_to_the_first_pack_that_was_tuned_for_it() {
    let planner = together([narrow(), contents()], A100);
    assert_eq!(served(&planner, f32_gemm(100, 64, 64)), (0, Reason::Predicted));
    assert_eq!(served(&planner, f32_gemm(101, 64, 64)), (1, Reason::Predicted));
    assert_eq!(served(&planner, f32_gemm(4096, 64, 4096)), (0, Reason::Pinned));
    assert_eq!(served(&planner, f32_gemm(10_001, 64, 64)), (0, Reason::Robust));
}

#[test]
fn a_wider_range_makes_up_for_no_poor_match() {
    let tuned_for = |gpu: Gpu| {
        let mut wide = contents();
        wide.tables.truncate(1);
        wide.gpus[0].properties = gpu;
        wide
    };
    let (gemm, smaller) = (f32_gemm(512, 64, 64), Gpu::new(A100.capability, 56, A100.shared_bytes));
    let planner = together([narrow(), tuned_for(smaller)], A100);
    assert_eq!(served(&planner, gemm), (1, Reason::Predicted));
    assert_eq!(served(&planner.require(Match::Exact).unwrap(), gemm), (0, Reason::Robust));
    assert_eq!(served(&together([narrow(), tuned_for(A100)], H100), gemm), (0, Reason::Robust));
    let later = Gpu::new(Capability::new(8, 9), 58, A100.shared_bytes);
    assert_eq!(served(&together([narrow(), tuned_for(later)], A100), gemm), (0, Reason::Robust));
    let future = Gpu::new(Capability::new(13, 0), 200, H100.shared_bytes);
    assert_eq!(served(&together([narrow(), contents()], future), gemm).0, 1);
}

#[test]
fn a_problem_for_which_nothing_is_legal_goes_on_or_is_named() {
    let mut fussy = contents();
    fussy.tables[0].2.configurations.iter_mut().for_each(|one| one.guards.push(0.into()));
    let error =
        Planner::new(&fussy.to_pack().unwrap(), A100).unwrap().plan(&f32_gemm(8, 16, 32)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "no configuration of gemm/f32/NN is legal for m=8 n=16 k=32 batch=1 on this GPU"
    );
    let planner = together([fussy, contents()], A100);
    assert_eq!(served(&planner, f32_gemm(8, 16, 32)), (1, Reason::Predicted));
    assert_eq!(served(&planner, f32_gemm(10_001, 16, 32)), (1, Reason::Robust));
}

#[test]
fn code_for_one_architecture_is_not_chosen_on_a_later_one() {
    check(H100, f32_gemm(512, 64, 64), "wide", Reason::Predicted);
    check(Gpu::new(Capability::new(10, 0), 148, 232_448), f32_gemm(512, 64, 64), "general", Reason::Robust);
}

#[test]
fn what_the_pack_lacks_is_named() {
    let turing = Gpu::new(Capability::new(7, 5), 40, 65_536);
    let error = Planner::new(&contents().to_pack().unwrap(), turing).unwrap_err();
    assert!(
        matches!(error, Error::UnsupportedGpu { .. })
            && error.to_string().ends_with("a100 (8.0), h100 (9.0)")
    );
    let error = planner(A100).plan(&Gemm::new(DType::F16, 1, 1, 1)).unwrap_err();
    assert!(matches!(
        error,
        Error::UnknownSignature { signature: "gemm/f16/NN", is_for_other_gpus: false, .. }
    ));
}
