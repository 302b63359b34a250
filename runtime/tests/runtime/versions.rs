//! Packs of this release as later ones must read them, and packs of later ones as this release does.

use kernelpack::{
    Algorithm, DType, Error, Gemm, Pack, Planner, Reason,
    format::{gemm::*, *},
};

use crate::{
    fixture::{A100, compress, contents, f32_gemm},
    launch_features::{changed, im2col},
};

/// A feature that no release has yet.
const FUTURE: Features = Features(1 << 63);

/// It has every kind of record, step and argument. Never change it: `v2.kpack` is this, as it was first written.
fn everything() -> Contents {
    let mut contents = changed(|steps, launch| {
        let output = Pointer { memory: Memory::Operand(C), offset_bytes: N.into() };
        steps.extend([Step::ZeroWorkspace(16.into()), Step::Zero(output, M.into())]);
        let tiled = TensorMap::tiled(Memory::Prepared.into(), 6, 3, vec![K.into()], vec![], &[64]);
        let members = [(0, Argument::TensorMap(im2col().into())), (128, Argument::Bits(M.into(), 3))];
        launch.arguments.extend([
            Argument::Int64(K.into()),
            Argument::ScalarF64(BETA),
            Argument::TensorMap(tiled.into()),
        ]);
        launch.arguments.extend(Argument::structure(192, members));
        launch.attributes =
            vec![Attribute::Cluster([2.into(), 1.into(), M.into()]), Attribute::DependentLaunch(1.into())];
    });
    contents.notes.insert("builder".into(), "0.1.0".into());
    contents.kernels[2].cubins.push((Target::parse("sm_100f").unwrap(), b"family".into()));
    for (.., table) in &mut contents.tables {
        let operand = |name: &str, place, access| TableOperand { name: name.into(), place, access };
        table.contract = Contract {
            revision: 3,
            operands: vec![operand("a", A, Access::In), operand("c", C, Access::InOut)],
            has_user_code: false,
        };
        table.held_out_regret = Some(Regret { geomean: 1.25, p95: 1.5, worst: 2.0 });
        let samples = vec![Sample { shape: vec![1, 2, 3, 4], weight: 0.5, nanoseconds: 700.0 }];
        table.evidence = Evidence { losses: vec![0, 300], ladder: vec![(2, 1.5), (1, 1.0)], samples };
        table.fingerprint = Some("0123abcd".into());
        let [general, _, wide] = &mut table.configurations[..] else { unreachable!() };
        (general.preparation, general.prepared_bytes) = (wide.steps.clone(), 256.into());
        (general.main_launch, general.algorithm, general.verified) =
            (1, Some(Algorithm::Winograd), Verified::OnEmulator);
        wide.verified = Verified::OnGpu;
    }
    let interface = Interface {
        name: Name::new("fill"),
        signature: Name::new("custom/fill/n=4"),
        dimensions: vec![Dimension { name: Name::new("n"), compiled: Some(4) }],
        parameters: vec![Parameter {
            name: Name::new("y"),
            dtype: DType::U64,
            buffer: Some((Access::Zeroed, Interface::FIRST_DIMENSION * 2)),
        }],
        constants: vec![Constant { name: Name::new("values"), dtype: DType::F16, elements: 3 }],
    };
    let table = Table { contract: interface.contract(), ..crate::fixture::contents().tables.remove(0).2 };
    contents.tables.push((interface.signature.to_string(), 0, table));
    contents.operations.push((interface, b"tests".into()));
    contents
}

#[test]
fn a_pack_of_format_2_reads_as_it_was_first_written() {
    let pack = Pack::from_bytes(include_bytes!("v2.kpack").into()).unwrap();
    assert_eq!((pack.directory().version, pack.contents().unwrap()), (2, everything()));
    assert_eq!(everything().to_pack().unwrap().contents().unwrap(), everything());
    assert_eq!(pack.table(0).unwrap().configurations[0].main_kernel(), Some(1));
}

#[test]
fn each_record_states_the_features_that_it_uses() {
    let stored = everything().to_stored().unwrap();
    let features = |records: &[Record]| Vec::from_iter(records.iter().map(|record| record.features));
    let table: StoredTable = decode_own(&stored.sections[0]).unwrap();
    let launch = Features::CLUSTERS
        | Features::DEPENDENT_LAUNCH
        | Features::IM2COL
        | Features::STRUCTS
        | Features::ZEROING;
    assert_eq!(features(&table.configurations), [Features::NONE, launch, Features::NONE]);
    assert_eq!(
        features(&stored.directory.kernels),
        [Features::NONE, Features::NONE, Features::FAMILY_TARGETS]
    );
}

/// The fixture's first table, for f32 and for f16, after a change to its records.
fn later(change: impl FnOnce(&mut Stored)) -> kernelpack::Result<Pack> {
    let mut contents = contents();
    contents.tables[0].2.evidence.ladder = vec![(0, 2.0), (1, 1.5), (2, 1.0)];
    contents.tables[1] = ("gemm/f16/NN".into(), 1, contents.tables[0].2.clone());
    let mut stored = contents.to_stored()?;
    change(&mut stored);
    Pack::from_bytes(stored.to_bytes(compress)?)
}

fn change_table(stored: &mut Stored, change: impl FnOnce(&mut StoredTable)) {
    let mut table = decode_own(&stored.sections[0]).unwrap();
    change(&mut table);
    stored.sections[0] = encode(&table).unwrap();
}

/// What a later release might write: a feature, and bytes that mean nothing here.
fn unknown() -> Record<'static> {
    Record { features: FUTURE | Features::CLUSTERS, bytes: vec![255; 9].into() }
}

fn chosen(pack: &Pack, gemm: Gemm) -> kernelpack::Result<(String, Reason)> {
    let planner = Planner::new(pack, A100)?;
    let choice = planner.plan(&gemm)?.choice();
    Ok((planner.params(choice).unwrap().into(), choice.reason))
}

fn f16_gemm() -> Gemm {
    Gemm::new(DType::F16, 512, 64, 64)
}

#[track_caller]
fn assert_cannot_be_rewritten(pack: &Pack) {
    assert!(matches!(pack.contents(), Err(Error::UnknownFeatures { signature: None, .. })));
}

#[test]
fn a_configuration_with_an_unknown_feature_gives_way_to_the_next() {
    let pack = later(|stored| change_table(stored, |table| table.configurations[1] = unknown())).unwrap();
    assert_eq!(chosen(&pack, f32_gemm(64, 64, 64)).unwrap(), ("general".into(), Reason::Predicted));
    assert_eq!(chosen(&pack, f32_gemm(65, 64, 64)).unwrap(), ("wide".into(), Reason::Predicted));
    assert_eq!(chosen(&pack, f32_gemm(4096, 64, 4096)).unwrap(), ("wide".into(), Reason::Predicted));
    assert_eq!(pack.table(0).unwrap().evidence.ladder, [(0, 2.0), (1, 1.0)]);
    assert_cannot_be_rewritten(&pack);
}

#[test]
fn an_unknown_kernel_takes_only_its_own_configurations_with_it() {
    let pack = later(|stored| stored.directory.kernels[0] = unknown()).unwrap();
    assert_eq!(chosen(&pack, f32_gemm(65, 64, 64)).unwrap().0, "wide");
    let kernel = pack.table(0).unwrap().configurations[0].main_kernel().unwrap();
    assert_eq!(pack.directory().kernels[kernel as usize].entry, "wide");
    assert!(matches!(chosen(&pack, f32_gemm(64, 64, 64)), Err(Error::NoConfiguration { .. })));
    assert_cannot_be_rewritten(&pack);
}

#[test]
fn a_table_that_is_not_understood_is_named_and_the_others_serve() {
    let changes: [fn(&mut Stored); 3] = [
        |stored| (stored.directory.tables[0].1, stored.sections[0]) = (unknown(), vec![255; 50]),
        |stored| stored.directory.gpus[0] = unknown(),
        |stored| change_table(stored, |table| table.configurations.fill(unknown())),
    ];
    for pack in changes.map(|change| later(change).unwrap()) {
        assert_eq!(chosen(&pack, f16_gemm()).unwrap().0, "wide");
        let error = chosen(&pack, f32_gemm(8, 8, 8)).unwrap_err();
        assert!(matches!(error, Error::UnknownFeatures { signature: Some("gemm/f32/NN"), .. }), "{error}");
        assert_cannot_be_rewritten(&pack);

        let behind = Planner::with_packs(&[pack, contents().to_pack().unwrap()], A100).unwrap();
        assert_eq!(behind.choose(&f32_gemm(8, 8, 8)).unwrap().pack, 1);
    }
    let nothing = later(|stored| stored.directory.kernels.fill(unknown())).unwrap();
    let error = Planner::new(&nothing, A100).unwrap_err();
    assert_eq!(error.to_string(), "the pack uses features that this kernelpack lacks; update it");
}

#[test]
fn what_follows_the_known_fields_is_ignored_but_never_dropped() {
    let changes: [fn(&mut Stored); 5] = [
        |stored| stored.directory.tables[0].1.bytes.to_mut().push(7),
        |stored| stored.directory.kernels[1].bytes.to_mut().push(7),
        |stored| stored.directory.operations.push(unknown()),
        |stored| stored.sections[0].push(7),
        |stored| change_table(stored, |table| table.configurations[2].bytes.to_mut().push(7)),
    ];
    assert!(later(|_| {}).unwrap().contents().is_ok());
    for pack in changes.map(|change| later(change).unwrap()) {
        assert_eq!(chosen(&pack, f32_gemm(65, 64, 64)).unwrap().0, "wide");
        assert_cannot_be_rewritten(&pack);
    }
}

#[test]
fn nonsense_that_states_no_unknown_feature_is_damage() {
    fn nonsense() -> Record<'static> {
        Record { features: Features::KNOWN, ..unknown() }
    }
    let changes: [fn(&mut Stored); 5] = [
        |stored| stored.directory.tables[0].1 = nonsense(),
        |stored| stored.directory.kernels[2] = nonsense(),
        |stored| change_table(stored, |table| table.configurations[1] = nonsense()),
        // What is passed over hides no index that is out of range.
        |stored| stored.directory.kernels = vec![unknown()],
        |stored| change_table(stored, |table| table.configurations = vec![unknown(); 2]),
    ];
    for change in changes {
        assert!(matches!(later(change), Err(Error::Damaged { .. })));
    }
}
