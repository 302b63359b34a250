//! Seeded damage to real PTX. `PROPTEST_CASES=100000 PROPTEST_RNG_SEED=7` makes a longer, different run.

use kernelpack_emulator::Options;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::case::{Case, fixtures};

const CASES: [&str; 16] = [
    "nvrtc_async",
    "nvrtc_convert",
    "nvrtc_device_map",
    "nvrtc_integers",
    "nvrtc_language",
    "nvrtc_library",
    "nvrtc_reduce",
    "nvrtc_vectors",
    "nvrtc_wmma",
    "sm70_cute_quad_pairs",
    "sm80_f16_nn_small",
    "sm90_tma_f16_nt_sw32",
    "sm100_e4m3_tn",
    "sm100_f16_m64",
    "sm100_pair_im2col_5d",
    "sm100_pair_s8",
];
#[rustfmt::skip]
const ODD_WORDS: [&str; 14] = [
    "", "0", "-1", "33", "4294967295", "18446744073709551615", "9223372036854775808", "0f7FC00000", "_", "{", "}", "[", ";", "é",
];

pub fn config() -> ProptestConfig {
    let (default, is_set) = (ProptestConfig::default(), |name| std::env::var_os(name).is_some());
    ProptestConfig {
        cases: if is_set("PROPTEST_CASES") { default.cases } else { 700 },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { default.rng_seed } else { RngSeed::Fixed(0) },
        failure_persistence: None,
        ..default
    }
}

proptest! {
    #![proptest_config(config())]

    /// Each edit replaces a word by an odd one, or by another of the same file.
    #[test]
    fn damaged_ptx_is_an_error_or_runs_and_never_a_panic(
        name in prop::sample::select(&CASES),
        edits in prop::collection::vec(any::<(Index, Index, bool)>(), 0..3),
    ) {
        let mut case = Case::read(&fixtures().join(name));
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%_$".contains(byte);
        let mut pieces: Vec<_> = case.ptx.as_bytes().chunk_by(|a, b| is_word(a) == is_word(b)).collect();
        let words: Vec<_> = (0..pieces.len()).filter(|&at| is_word(&pieces[at][0])).collect();
        for (at, with, is_odd) in &edits {
            pieces[*at.get(&words)] = if *is_odd { with.get(&ODD_WORDS).as_bytes() } else { pieces[*with.get(&words)] };
        }
        case.ptx = String::from_utf8(pieces.concat())?;
        let ran = case.launch(&Options { step_limit: 100_000, ..Options::default() }).is_ok();
        prop_assert!(ran || !edits.is_empty());
    }
}
