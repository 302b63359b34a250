//! Operations as their schemas describe them: the built-in ones, and one that the runtime has never heard of.

use std::{collections::BTreeSet, fs};

use kernelpack::{
    Algorithm, ArgMax, Attention, Buffer, Conv, DType, Embedding, Error, Gate, Gemm, Layout, Norm, Planner,
    Pool, Problem, Quantization, Quantize, Recorder, Result, Rope, Scales, Softmax,
    TensorLayout::{Nchw, Nhwc},
    Transform,
    driver::Launcher,
    format::{
        Access, Call, Contents, KeyDefault, OperandSpec, Place, SCHEMAS, Schema, ShapeKey, SignatureParts,
        Table, Var, operands, size,
    },
};

use crate::{
    fixture::{A100, contents},
    launching::Notes,
};

const LENGTH: Var = Var(4);

static TOY: Schema = Schema {
    name: "toy",
    revision: 1,
    variants: None,
    last_part: "layout",
    variables: &["multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "length"],
    shape: &[LENGTH],
    keys: &[ShapeKey::count("length", LENGTH, KeyDefault::Required { example: "8" })],
    operands: &[
        OperandSpec::new("x", "the values", operands::INPUT, Access::In),
        OperandSpec::new("y", "the results", operands::OUTPUT, Access::Out),
    ],
    scalars: &[],
};

struct Toy(u64);

// SAFETY: its launches go to a driver that touches no memory.
unsafe impl Problem for Toy {
    fn lower(&self, call: &mut Call) -> Result<()> {
        call.begin(&TOY, "toy/f32/flat");
        call.set(LENGTH, size("the length", self.0)?);
        for place in [operands::INPUT, operands::OUTPUT] {
            call.require(place, DType::F32, [self.0, 1, 1], 16)?;
        }
        Ok(())
    }
}

/// The fixture's table, which takes anything, as that of a call.
fn renamed(call: &Call) -> Contents {
    let mut contents = contents();
    let table = Table { contract: call.schema.unwrap().contract(), ..contents.tables[0].2.clone() };
    contents.tables = vec![(call.signature.into(), 0, table)];
    contents
}

/// The name and the text of the file that one launch of the problem leaves.
fn recorded(problem: &impl Problem) -> (String, String) {
    let contents = renamed(&Call::new(problem, &A100).unwrap());
    let planner = Planner::new(&contents.to_pack().unwrap(), A100).unwrap();
    let (recorder, folder) = (Recorder::default(), tempfile::tempdir().unwrap());
    recorder.add(&planner, &planner.plan(problem).unwrap());
    let [path] = &recorder.save(&folder).unwrap()[..] else { panic!("not one file") };
    (path.file_name().unwrap().to_str().unwrap().into(), fs::read_to_string(path).unwrap())
}

#[test]
fn an_operation_from_outside_is_planned_launched_and_recorded() {
    let planner =
        Planner::new(&renamed(&Call::new(&Toy(0), &A100).unwrap()).to_pack().unwrap(), A100).unwrap();
    let (plan, launcher) = (planner.plan(&Toy(130)).unwrap(), Launcher::new(planner, Notes::default()));
    let launch = |outputs| {
        let [x, y] = [(0xa00, 130), (0xb00, outputs)].map(|(at, len)| Some(Buffer::new(at, DType::F32, len)));
        // SAFETY: this driver touches no memory.
        unsafe { launcher.launch(&(), &plan, &[x, None, y], None) }
    };
    assert!(matches!(launch(129), Err(Error::ShortBuffer { operand: "the results", .. })));
    launch(130).unwrap();
    assert!(launcher.driver().calls.take()[1].starts_with("general [3, 1, 1] 0000000000000a00"));
    assert_eq!(recorded(&Toy(130)), ("toy.csv".into(), "dtype,layout,length,count\nf32,flat,130,1\n".into()));
}

#[test]
fn the_recorder_writes_what_the_first_release_did() {
    let conv = Conv::new(DType::F16, Nhwc, &[2, 8, 9, 10], &[4, 4, 3, 2]).stride(&[2, 1]).padding(&[1]);
    let header = "dtype,layout,batch,channels,size,window,stride,padding,dilation,upsample,filters,groups,prepared,winograd,count";
    assert_eq!(recorded(&conv).1, format!("{header}\nf16,nhwc,2,8,9x10,3x2,2x1,1x1,1x1,1x1,4,2,0,0,1\n"));
    let conv = Conv::new(DType::F16, Nchw, &[1, 3, 1, 5], &[4, 3, 1, 1]).upsample(&[2, 1]);
    assert_eq!(
        recorded(&conv.permit(Algorithm::Winograd).prepared()).1,
        format!("{header}\nf16,nchw,1,3,1x5,1x1,1x1,0x0,1x1,2x1,4,1,1,1,1\n")
    );
    let transform = Transform::new(DType::F32, Nchw, &[2, 3, 4, 5]).to(DType::Bf16, Nhwc);
    let rows = "dtype,layout,batch,channels,size,transpose,to,count\nf32,nchw,2,3,20,1,bf16,1\n";
    assert_eq!(recorded(&transform), ("transform.csv".into(), rows.into()));
}

#[test]
fn the_recorder_writes_a_pooling_as_it_was_called() {
    let of = |shape: &[usize]| Pool::average(DType::F32, Nchw, shape);
    for (pool, keys, row) in [
        (of(&[1, 3, 8]).window(&[2]), "window,stride,padding,dilation", "8,2,2,0,1"),
        (
            of(&[1, 3, 2]).window(&[3]).stride(&[2]).ceil_mode(true),
            "window,stride,padding,dilation,ceil_mode",
            "2,3,2,0,1,1",
        ),
        (
            of(&[1, 3, 8, 9]).window(&[3]).padding_end(&[1, 2]),
            "window,stride,padding,padding_end,dilation",
            "8x9,3x3,3x3,0x0,1x2,1x1",
        ),
        (of(&[1, 3, 8, 1]).adaptive(&[5]), "padding,dilation,adaptive", "8x1,0x0,1x1,5x5"),
        (of(&[1, 3, 1, 8]).adaptive(&[5]), "padding,dilation,adaptive", "1x8,0x0,1x1,5x5"),
    ] {
        let text =
            format!("reduction,dtype,layout,batch,channels,size,{keys},count\navg,f32,nchw,1,3,{row},1\n");
        assert_eq!(recorded(&pool), ("pool.csv".into(), text));
    }
}

#[test]
fn the_recorder_writes_only_the_options_that_an_attention_has() {
    let plain = Attention::new(DType::F16, 2, 1, 512, 8, 64).kv_heads(2).causal();
    let (keys, row) = ("dtype,batch,queries,keys,heads,kv_heads,dim,causal", "f16,2,1,512,8,2,64,1");
    assert_eq!(recorded(&plain), ("attention.csv".into(), format!("{keys},count\n{row},1\n")));
    let text = format!("{keys},window,softcap,page_size,count\n{row},100,1,16,1\n");
    assert_eq!(recorded(&plain.window(100).softcap(30.0).paged(9, 16)).1, text);
}

#[test]
fn each_schema_agrees_with_its_problem() {
    let attention = Attention::new(DType::F32, 1, 1, 1, 1, 1).mask([1; 4]).packed_queries(1);
    let layer = |dtype| Gemm::new(dtype, 1, 1, 32).layout(Layout::NT);
    let scaled = layer(DType::E4m3).scales(Scales::Rows, Scales::Rows);
    let calls = [
        Call::new(&Gemm::new(DType::F32, 1, 1, 1).device_factors(DType::F32), &A100),
        Call::new(&Gemm::new(DType::F32, 1, 1, 1).gated(kernelpack::Activation::Silu), &A100),
        Call::new(&scaled, &A100),
        Call::new(&layer(DType::F16).grouped(1), &A100),
        Call::new(&layer(DType::F16).grouped(1).quantized(Quantization::u4(32)), &A100),
        Call::new(&Conv::new(DType::F32, Nchw, &[1, 1, 1], &[1, 1, 1]), &A100),
        Call::new(&Conv::transposed(DType::F32, Nchw, &[1, 1, 1], &[1, 1, 1], 1), &A100),
        Call::new(&Pool::max(DType::F32, Nchw, &[1, 1, 1]), &A100),
        Call::new(&Transform::new(DType::F32, Nchw, &[1, 1, 1]), &A100),
        Call::new(&attention.packed_keys(1), &A100),
        Call::new(&Norm::rms(DType::F32, 1, 1), &A100),
        Call::new(&Softmax::new(DType::F32, 1, 1), &A100),
        Call::new(&ArgMax::new(DType::F32, 1, 1), &A100),
        Call::new(&Gate::new(DType::F32, 1, 1, kernelpack::Activation::Silu), &A100),
        Call::new(&Embedding::new(DType::F32, 1, [1, 1]), &A100),
        Call::new(&Rope::new(DType::F32, [1, 1, 1, 2], [1, 1]).paged_cache(1, [1, 1], 1), &A100),
        Call::new(&Quantize::new(DType::F32, 1, 1, DType::S8), &A100),
    ];
    assert_eq!(calls.len(), SCHEMAS.len(), "give a problem of each operation");
    // No one call takes both a page table and offsets of keys, or both a residual and a scale of C.
    let more = [Call::new(&attention.paged(1, 1), &A100), Call::new(&scaled.output(DType::E4m3), &A100)]
        .map(Result::unwrap);
    for (call, &schema) in calls.map(Result::unwrap).iter().zip(SCHEMAS) {
        assert_eq!(call.schema, Some(schema));
        assert!(
            schema.owns(SignatureParts::of(call.signature)) && schema.variables[..4] == Var::COMMON_NAMES
        );
        let others = more.iter().find(|other| other.schema == call.schema).unwrap_or(call).operands;
        let operands = call.operands.into_iter().zip(others).map(|(own, other)| own.or(other));
        let asked = (0..).zip(operands).filter_map(|(place, operand)| Some((place, operand?.name)));
        assert_eq!(
            Vec::from_iter(asked),
            Vec::from_iter(schema.operands.iter().map(|one| (one.place, one.words)))
        );
        let of_keys = schema.keys.iter().flat_map(|key| match key.place {
            Place::Var(var) | Place::Bit(var, _) => vec![var],
            Place::Axes { vars, .. } | Place::Excess { vars, .. } => vars.into(),
        });
        assert_eq!(BTreeSet::from_iter(of_keys), BTreeSet::from_iter(schema.shape.iter().copied()));
    }
}
