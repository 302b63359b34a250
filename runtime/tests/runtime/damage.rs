//! Files that are not what the builder wrote.

use kernelpack::{
    Error, Pack,
    format::{Argument, Contents, Expr, Interface, Launch, Memory, Name, Node, Step, Table, Var},
};

use crate::fixture::{compress, contents, race};

fn bytes() -> Vec<u8> {
    contents().to_pack().unwrap().as_bytes().to_vec()
}

#[test]
fn a_pack_reads_back_as_it_was_written() {
    assert_eq!(Pack::from_bytes(bytes()).unwrap().contents().unwrap(), contents());
}

#[test]
fn any_flipped_bit_cut_or_extra_byte_is_refused() {
    let whole = bytes();
    for at in 0..whole.len() {
        assert!(Pack::from_bytes(whole[..at].to_vec()).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << bit;
            assert!(Pack::from_bytes(flipped).is_err(), "bit {bit} of byte {at}");
        }
    }
    assert!(Pack::from_bytes([&whole[..], &[0]].concat()).is_err());
}

#[test]
fn a_newer_format_says_which_version_it_needs() {
    let mut newer = bytes();
    newer[8] = 7;
    assert!(matches!(Pack::from_bytes(newer), Err(Error::NewerFormat { needed: 7, supported: 2, .. })));
}

#[test]
fn a_file_that_is_missing_or_no_pack_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.kpack");
    assert!(Pack::open(&path).unwrap_err().to_string().starts_with(path.to_str().unwrap()));
    std::fs::write(&path, "gpus = []").unwrap();
    assert!(matches!(Pack::open(&path), Err(Error::NotAPack)));
    std::fs::write(&path, bytes()).unwrap();
    assert_eq!(Pack::open(&path).unwrap().as_bytes(), bytes());
}

#[test]
fn wrong_contents_under_right_checksums_are_refused() {
    fn table(contents: &mut Contents) -> &mut Table {
        &mut contents.tables[0].2
    }
    fn launch(contents: &mut Contents) -> &mut Launch {
        let Step::Launch(launch) = &mut table(contents).configurations[0].steps[0] else { unreachable!() };
        launch
    }
    let check = |cause: &str, damage: fn(&mut Contents)| {
        let mut contents = contents();
        damage(&mut contents);
        let error = contents.to_pack().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    check("cycle", |c| table(c).tree.nodes[1] = Node::Split { feature: 0, threshold: 0, low: 0, high: 2 });
    check("missing feature", |c| table(c).tree.features.clear());
    check("missing configuration", |c| table(c).tree.nodes[1] = Node::Leaf(vec![3]));
    check("a race lacks", |c| table(c).tree.nodes[1] = race(0, &[]));
    check("a race lacks", |c| table(c).tree.nodes[1] = race(1, &[0]));
    check("missing configuration", |c| table(c).tree.nodes[1] = race(0, &[0, 3]));
    check("no robust ranking", |c| table(c).tree.robust.clear());
    check("over and over", |c| table(c).tree.robust = [0, 1].repeat(17));
    check("over and over", |c| table(c).tree.nodes[1] = Node::Leaf(vec![1; 17]));
    check("pinned shape", |c| table(c).pins[0].configuration = 3);
    check("reads ahead", |c| table(c).configurations[0].derived[0] = Expr::from(Var::FIRST_DERIVED));
    check("missing kernel", |c| launch(c).kernel = 3);
    check("argument is undefined", |c| {
        launch(c).arguments.push(Argument::Pointer(Memory::Operand(200).into()))
    });
    check("main launch", |c| table(c).configurations[0].main_launch = 1);
    check("no revision", |c| table(c).contract.revision = 0);
    check("operands clash", |c| table(c).contract.operands[1].place = 0);
    check("operands clash", |c| table(c).contract.operands[1].name = "a".into());
    check("two suffixes", |c| c.kernels[2].target.family = true);
    check("no GPU", |c| c.tables[0].1 = 2);
}

#[test]
fn each_ranking_may_repeat_a_configuration_sixteen_times() {
    let mut contents = contents();
    let tree = &mut contents.tables[0].2.tree;
    (tree.robust, tree.nodes[1]) = ([0, 1].repeat(16), Node::Leaf(vec![1; 16]));
    contents.to_pack().unwrap();
}

#[test]
fn a_frame_that_expands_beyond_its_claim_is_refused() {
    let endless =
        |sections: &[Vec<u8>]| sections.iter().map(|_| zstd::bulk::compress(&[0; 1 << 20], 1)).collect();
    assert!(matches!(Pack::from_bytes(contents().to_bytes(endless).unwrap()), Err(Error::Damaged { .. })));
}

#[test]
fn a_small_file_that_claims_gigabytes_is_refused_before_it_expands() {
    let mut contents = contents();
    contents.kernels.iter_mut().for_each(|kernel| kernel.ptx = vec![0; 40 << 20]);
    assert!(contents.to_pack().unwrap_err().to_string().contains("expands far more"));
}

#[test]
fn a_small_table_that_would_decode_to_a_hundred_megabytes_is_refused() {
    let mut contents = contents();
    contents.tables[0].2.configurations[0].steps = vec![Step::ZeroWorkspace(Var(0).into()); 1_000_000];
    assert!(contents.to_pack().unwrap_err().to_string().contains("expands far more"));
}

#[test]
fn operations_that_all_name_one_large_reference_are_refused() {
    let interface = Interface {
        name: Name::new("f"),
        signature: Name::new("custom/f"),
        dimensions: vec![],
        parameters: vec![],
        constants: vec![],
    };
    let mut stored =
        Contents { operations: vec![(interface, vec![0; 8 << 20])], ..contents() }.to_stored().unwrap();
    stored.directory.operations = vec![stored.directory.operations[0].clone(); 100];
    let error = Pack::from_bytes(stored.to_bytes(compress).unwrap()).unwrap_err();
    assert!(error.to_string().contains("expands far more"));
}

#[test]
fn a_small_directory_that_would_decode_to_hundreds_of_megabytes_is_refused() {
    let mut contents = contents();
    contents.notes.insert("padding".into(), " ".repeat(8 << 20));
    assert!(contents.to_pack().unwrap_err().to_string().contains("expands far more"));
}
