//! Seeded damage under right checksums. `PROPTEST_CASES=1000000 PROPTEST_RNG_SEED=7` makes a longer, different run.

use kernelpack::{Buffer, Pack, Planner, driver::Launcher};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{
    fixture::{A100, compress, contents, f32_gemm},
    launching::{Notes, ROOMY},
};

fn edit(bytes: &mut [u8], edits: &[(Index, u8)]) {
    edits.iter().for_each(|(at, byte)| bytes[at.index(bytes.len())] = *byte);
}

/// Small numbers are the tags of enums, and the greatest ones announce long integers.
fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec((any::<Index>(), prop_oneof![0..20_u8, 250..=255_u8, any::<u8>()]), 0..3)
}

fn config() -> ProptestConfig {
    let (default, is_set) = (ProptestConfig::default(), |name| std::env::var_os(name).is_some());
    ProptestConfig {
        cases: if is_set("PROPTEST_CASES") { default.cases } else { 4000 },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { default.rng_seed } else { RngSeed::Fixed(0) },
        failure_persistence: None,
        ..default
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_pack_is_refused_or_usable_and_never_a_panic(in_table in edits(), in_directory in edits()) {
        // The first table is compressed first, and the directory last.
        let mut edits = [&in_table, &in_directory].into_iter();
        let bytes = contents().to_bytes(|sections| {
            let mut sections = sections.to_vec();
            edit(&mut sections[0], edits.next().unwrap());
            compress(&sections)
        })?;

        let planner = Pack::from_bytes(bytes).and_then(|pack| { _ = pack.contents(); Planner::new(&pack, A100) });
        prop_assert!(planner.is_ok() || in_table.len() + in_directory.len() > 0);
        if let Ok(planner) = planner {
            let launcher = Launcher::new(planner, Notes::default());
            for plan in [0, 1, 65, 4096, 20_000].map(|m| launcher.planner().plan(&f32_gemm(m, 8, 16))).iter().flatten() {
                // SAFETY: this driver touches no memory.
                _ = unsafe { launcher.launch(&(), plan, &ROOMY, Some(Buffer::workspace(0xf00, 1 << 20))) };
            }
        }
    }
}
