//! Problems and operands that are newer than a table.

use kernelpack::{
    Activation, Algorithm, Buffer, Conv, DType, Error, Gemm, Planner, Problem, Result,
    TensorLayout::Nchw,
    Transform,
    driver::Launcher,
    format::{Access, Call, Contents, Contract, OperandSpec, Schema, gemm},
};

use crate::{
    fixture::{A100, contents, f32_gemm},
    launching::Notes,
};

const GAMMA: u8 = 6;

/// GEMM as a later release might have it, with one more operand.
static LATER: Schema = Schema {
    revision: 900,
    operands: &[
        OperandSpec::new("a", "A", gemm::A, Access::In),
        OperandSpec::new("b", "B", gemm::B, Access::In),
        OperandSpec::new("c", "C", gemm::C, Access::InOut),
        OperandSpec::new("gamma", "the gamma", GAMMA, Access::Zeroed),
    ],
    ..gemm::SCHEMA
};

/// A product of that release, which needs this revision.
struct LaterGemm(u16);

// SAFETY: its launches go to a driver that touches no memory.
unsafe impl Problem for LaterGemm {
    fn lower(&self, call: &mut Call) -> Result<()> {
        f32_gemm(128, 4, 4).lower(call)?;
        call.begin(&LATER, call.signature);
        call.allow(GAMMA, DType::F32, 4);
        call.needs_revision(self.0);
        Ok(())
    }
}

fn under(contract: Contract) -> Contents {
    let mut contents = contents();
    contents.tables.iter_mut().for_each(|(.., table)| table.contract = contract.clone());
    contents
}

fn planner(packs: &[Contents]) -> Planner {
    Planner::with_packs(&Vec::from_iter(packs.iter().map(|pack| pack.to_pack().unwrap())), A100).unwrap()
}

fn launch(pack: Contents, has_gamma: bool) -> Result<Vec<String>> {
    let launcher = Launcher::new(planner(&[pack]), Notes::default());
    let mut buffers =
        [0xa00, 0xb00, 0xc00, 0, 0, 0, 0xd00].map(|at| (at > 0).then(|| Buffer::new(at, DType::F32, 512)));
    buffers[usize::from(GAMMA)].take_if(|_| !has_gamma);
    // SAFETY: this driver touches no memory.
    unsafe { launcher.launch(&(), &launcher.planner().plan(&LaterGemm(1))?, &buffers, None)? };
    Ok(launcher.driver().calls.take())
}

#[test]
fn a_problem_that_is_newer_than_its_table_goes_to_the_next_pack_or_says_to_rebuild() {
    let old = planner(&[under(Contract { revision: 2, ..gemm::SCHEMA.contract() })]);
    assert!(old.plan(&LaterGemm(2)).is_ok());
    for error in [old.plan(&LaterGemm(3)).unwrap_err(), old.plan_with(&LaterGemm(3), 0).unwrap_err()] {
        assert!(matches!(error, Error::OutdatedTable { found: 2, needed: 3, operand: None, .. }));
        assert_eq!(
            error.to_string(),
            "the pack has gemm/f32/NN at revision 2, but this problem needs revision 3; rebuild the pack with this release"
        );
    }
    let both = planner(&[contents(), under(LATER.contract())]);
    assert_eq!([1, 900].map(|revision| both.choose(&LaterGemm(revision)).unwrap().pack), [0, 1]);
    assert!(
        planner(&[under(LATER.contract())]).plan(&f32_gemm(1, 1, 1)).is_ok(),
        "a table serves earlier revisions"
    );
}

#[test]
fn an_operand_that_a_table_does_not_list_is_never_ignored() {
    assert!(launch(contents(), false).is_ok());
    let error = launch(contents(), true).unwrap_err();
    assert!(matches!(error, Error::OutdatedTable { operand: Some("the gamma"), needed: 900, .. }), "{error}");
    assert_eq!(launch(under(LATER.contract()), true).unwrap()[0], "zero 16 at d00");

    let plan = |packs: &[Contents], given| planner(packs).plan_within(&LaterGemm(1), 0, given);
    let both = [contents(), under(LATER.contract())];
    assert_eq!([0b111, 0b111 | 1 << GAMMA].map(|given| plan(&both, given).unwrap().choice().pack), [0, 1]);
    assert!(matches!(
        plan(&both[..1], 1 << GAMMA),
        Err(Error::OutdatedTable { operand: Some("the gamma"), .. })
    ));
}

#[test]
fn operands_are_matched_by_name_and_an_input_is_never_written() {
    let mut swapped = gemm::SCHEMA.contract();
    (swapped.operands[0].place, swapped.operands[1].place) = (1, 0);
    assert!(launch(under(swapped), false).unwrap()[1].starts_with("wide [2, 1, 1] 0000000000000b00"));

    let mut writing = gemm::SCHEMA.contract();
    writing.operands[1].access = Access::InOut;
    assert!(launch(under(writing), false).unwrap_err().to_string().contains("write B, which is an input"));
}

#[test]
fn only_what_came_with_revision_2_passes_over_a_table_of_revision_1() {
    let mut first = Contract { revision: 1, ..gemm::SCHEMA.contract() };
    first.operands.truncate(gemm::RESIDUAL.into());
    let mut packs = [under(first), contents()];
    packs.iter_mut().for_each(|pack| pack.tables[0].0 = "gemm/f16/NN".into());
    let (old, both, plain) = (planner(&packs[..1]), planner(&packs), Gemm::new(DType::F16, 128, 8, 8));
    let served_by = |gemm: Gemm, place: u8| {
        let pack = both.plan_within(&gemm, 0, 1 << place).unwrap().choice().pack;
        let refusal = old.plan_within(&gemm, 0, 1 << place);
        // For an operand, the error names the present revision: a schema does not say which one brought it.
        let named = if place >= gemm::RESIDUAL { gemm::SCHEMA.revision } else { 2 };
        assert_eq!(
            matches!(refusal, Err(Error::OutdatedTable { found: 1, needed, .. }) if needed == named),
            pack == 1
        );
        pack
    };
    let as_before =
        [plain, plain.constant_weights(true), plain.fast_accumulation(true), plain.bias_type(DType::F16)];
    assert_eq!(as_before.map(|gemm| served_by(gemm, gemm::BIAS)), [0; 4]);
    assert_eq!(served_by(plain.output(DType::F32).bias_type(DType::F32), gemm::BIAS), 0);
    let later = [
        plain.activation(Activation::GeluErf),
        plain.bias_type(DType::F32),
        plain.batch_invariant(true),
        plain.residual_leading_dimension(8),
        plain.residual_batch_stride(0),
    ];
    assert_eq!(later.map(|gemm| served_by(gemm, gemm::A)), [1; 5]);
    assert_eq!([gemm::RESIDUAL, gemm::ROW_BIAS].map(|place| served_by(plain, place)), [1; 2]);

    let conv = |activation| Conv::new(DType::F32, Nchw, &[1, 1, 1], &[1, 1, 1]).activation(activation);
    let revision = |activation| Call::new(&conv(activation), &A100).unwrap().revision;
    assert_eq!([Activation::Gelu, Activation::GeluErf].map(revision), [1, 2]);
}

#[test]
fn arrays_of_pointers_and_factors_on_the_device_pass_over_a_table_of_revision_2() {
    let packs = [under(Contract { revision: 2, ..gemm::SCHEMA.contract() }), contents()];
    let (old, both, plain) = (planner(&packs[..1]), planner(&packs), f32_gemm(128, 4, 4));
    assert_eq!(both.choose(&plain).unwrap().pack, 0);
    // SAFETY: it is never launched.
    for gemm in [plain.device_factors(DType::F32), unsafe { plain.pointer_arrays() }] {
        assert!(matches!(old.plan(&gemm), Err(Error::OutdatedTable { found: 2, needed: 3, .. })));
        assert_eq!(both.choose(&gemm).unwrap().pack, 1);
    }
}

/// If this fails, list the new activation, type or algorithm among the operation's `ADDITIONS`, with a new revision.
#[test]
fn all_that_a_problem_can_ask_for_has_a_revision() {
    let mut valid = 0;
    let mut check = |call: Result<Call>, asked: &dyn std::fmt::Debug| {
        let Ok(Call { revision, schema: Some(schema), .. }) = call else { return };
        assert!(
            (1..=schema.revision).contains(&revision),
            "{asked:?} needs revision {revision} of {schema:?}"
        );
        valid += 1;
    };
    for (&input, &output) in
        DType::ALL.iter().flat_map(|input| DType::ALL.iter().map(move |output| (input, output)))
    {
        check(Call::new(&Transform::new(input, Nchw, &[1, 1, 1]).to(output, Nchw), &A100), &(input, output));
        for &activation in Activation::ALL {
            let gemm = Gemm::new(input, 1, 1, 1).output(output).activation(activation);
            check(Call::new(&gemm, &A100), &gemm);
            let conv = Conv::new(input, Nchw, &[1, 1, 1], &[1, 1, 1]).output(output).activation(activation);
            let transposed = Conv::transposed(input, Nchw, &[1, 1, 1], &[1, 1, 1], 1)
                .output(output)
                .activation(activation);
            for conv in Algorithm::ALL.iter().map(|&algorithm| conv.force(algorithm)).chain([transposed]) {
                check(Call::new(&conv, &A100), &conv);
            }
        }
    }
    assert!(valid > 500, "only {valid} problems were valid");
}

#[test]
fn what_image_models_brought_needs_the_revision_that_came_with_it() {
    let conv = Conv::new(DType::S8, Nchw, &[1, 1, 4], &[1, 1, 1]).output(DType::S8).padding(&[1]);
    let needs = |conv: Conv| Call::new(&conv, &A100).unwrap().revision;
    assert_eq!([conv, conv.padding_end(&[1])].map(needs), [1; 2]);
    let later = [conv.padding_end(&[0]), conv.filter_scales(), conv.clamp(0.0, 1.0), conv.leaky_relu(0.1)];
    assert_eq!(later.map(needs), [3; 4]);
    assert_eq!(
        Call::new(&Gemm::new(DType::F16, 1, 1, 1).activation(Activation::Relu6), &A100).unwrap().revision,
        4
    );
}
