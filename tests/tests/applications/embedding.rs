//! A pack of which a build script embeds only a part.

use kernelpack::{DType, Embedded, Error, Gemm, build::Filter, include_pack};

use crate::rig::Rig;

static PART: Embedded = include_pack!("ampere");

#[test]
fn it_has_what_the_filter_takes_and_is_as_much_smaller() {
    let (part, mut expected) =
        (PART.open().unwrap(), kernelpack_ampere::PACK.open().unwrap().contents().unwrap());
    expected.retain(&Filter::default().gpu("a10").signature("gemm/f16")).unwrap();
    assert!(part.contents().unwrap() == expected && expected.tables.len() == 4);
    let whole = kernelpack_ampere::PACK.open().unwrap();
    assert!(
        part.as_bytes().len() * whole.directory().kernels.len()
            < whole.as_bytes().len() * expected.kernels.len() * 3 / 2
    );

    let rig = Rig::new("a10", &PART);
    rig.check(40, 24, 72);
    assert!(matches!(rig.kernels.plan(&Gemm::new(DType::F32, 1, 1, 1)), Err(Error::UnknownSignature { .. })));
}
