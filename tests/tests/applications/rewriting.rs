//! The released packs of format 1, read into today's types and written again.

use std::collections::BTreeSet;

use kernelpack::{
    Algorithm, Pack,
    format::{Contract, SCHEMAS, SignatureParts, VERSION, Verified},
};

fn released() -> [Pack; 2] {
    let files: [&[u8]; 2] = [include_bytes!("released/v1.kpack"), include_bytes!("released/v1-custom.kpack")];
    files.map(|file| Pack::from_bytes(file.into()).unwrap())
}

#[test]
fn writing_one_in_the_newest_format_loses_nothing() {
    for old in released() {
        let new = old.contents().unwrap().to_pack().unwrap();
        assert_eq!([old.directory().version, new.directory().version], [1, VERSION]);
        assert!(new.contents().unwrap() == old.contents().unwrap());
    }
}

#[test]
fn their_tables_are_of_revision_1_with_the_operands_that_they_had() {
    for pack in released() {
        for table in &pack.directory().tables {
            let Contract { revision, operands, has_user_code } = &table.contract;
            let schema = SCHEMAS.iter().find(|schema| schema.owns(SignatureParts::of(&table.signature)));
            let interface = pack.directory().interface(&table.signature).map(|(_, interface)| interface);
            let today =
                schema.map(|schema| schema.contract()).or(interface.map(|one| one.contract())).unwrap();
            assert_eq!((*revision, *has_user_code), (1, interface.is_some()), "{}", table.signature);
            assert!(!operands.is_empty() && today.operands.starts_with(operands), "{}", table.signature);
        }
    }
}

#[test]
fn their_algorithms_and_main_kernels_are_data() {
    let ([pack, _], mut algorithms) = (released(), BTreeSet::new());
    for (signature, _, table) in pack.contents().unwrap().tables {
        for configuration in &table.configurations {
            assert_eq!(configuration.algorithm.is_some(), SignatureParts::of(&signature).operation == "conv");
            assert_eq!(configuration.verified, Verified::Somewhere);
            algorithms.extend(configuration.algorithm);
            if configuration.algorithm == Some(Algorithm::Winograd) {
                let main = &pack.directory().kernels[configuration.main_kernel().unwrap() as usize].entry;
                assert!(main.contains("gemm"), "{main}");
            }
        }
    }
    assert!(algorithms.len() >= 4 && algorithms.contains(&Algorithm::Winograd), "{algorithms:?}");
}
