//! A pack of which a build script embeds only a part.

use kernelpack::{DType, Embedded, Error, Gemm, Pack, build::Filter, include_pack};

use crate::rig::Rig;

static PART: Embedded = include_pack!("ampere");

#[test]
fn it_has_what_the_filter_takes_and_is_as_much_smaller() {
    let (part, mut expected) =
        (PART.open().unwrap(), kernelpack_ampere::PACK.open().unwrap().contents().unwrap());
    expected.retain(&Filter::default().gpu("a10").signature("gemm/f16")).unwrap();
    assert!(part.contents().unwrap() == expected && expected.tables.len() == 4);
    let whole = kernelpack_ampere::PACK.open().unwrap();
    let compression = |pack: &Pack| {
        let expanded = pack.directory().sections.iter().map(|section| f64::from(section.expanded_bytes));
        expanded.sum::<f64>() / pack.as_bytes().len() as f64
    };
    let (of_part, of_whole) = (compression(&part), compression(&whole));
    assert!(of_whole < 1.5 * of_part, "the part is compressed {of_part} times, and the whole {of_whole}");

    let rig = Rig::new("a10", &PART);
    rig.check(40, 24, 72);
    assert!(matches!(rig.kernels.plan(&Gemm::new(DType::F32, 1, 1, 1)), Err(Error::UnknownSignature { .. })));
}
