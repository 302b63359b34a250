//! ONNX models, which these tests encode field by field.

use expect_test::expect;
use kernelpack_builder::{bench::Lists, ops};
use prost::encoding::encode_varint;

use super::{drafted, says, swept};
use crate::sandbox::Sandbox;

type Message = Vec<u8>;

fn number(tag: u64, value: i64) -> Message {
    let mut bytes = Vec::new();
    [tag << 3, value as u64].into_iter().for_each(|word| encode_varint(word, &mut bytes));
    bytes
}

fn field(tag: u64, contents: impl AsRef<[u8]>) -> Message {
    let mut bytes = Vec::new();
    [tag << 3 | 2, contents.as_ref().len() as u64]
        .into_iter()
        .for_each(|word| encode_varint(word, &mut bytes));
    [&bytes, contents.as_ref()].concat()
}

fn numbers(tag: u64, text: &str) -> Message {
    text.split(',').filter(|one| !one.is_empty()).flat_map(|one| number(tag, one.parse().unwrap())).collect()
}

/// From such as `y = Conv x w strides=2,2 group=4`. A list of one ends in a comma, and `@` names a caller's attribute.
fn node(line: &str) -> Message {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (operator, arguments) = call.split_once(' ').unwrap();
    let argument = |word: &str| {
        let Some((name, value)) = word.split_once('=') else { return field(1, word.trim_matches('_')) };
        let value = match value.parse() {
            Ok(value) => number(3, value),
            _ if value.contains(',') => numbers(8, value),
            _ => value.strip_prefix('@').map_or(field(4, value), |name| field(21, name)),
        };
        field(5, [field(1, name), value].concat())
    };
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    let own = outputs.split(' ').map(|name| field(2, name)).chain([field(4, operator), field(7, domain)]);
    own.chain(arguments.split(' ').map(argument)).flatten().collect()
}

/// Beside nodes, a line is `input x batch,3`, `known y batch,3`, `weight w 8,3` or `integers s 2 0,-1`.
fn graph(text: &str) -> Message {
    let declared = |name: &str, axes: &str| {
        let axis = |axis: &str| field(1, axis.parse().map_or(field(2, axis), |size| number(1, size)));
        let tensor = [number(1, 1), field(2, Vec::from_iter(axes.split(',').flat_map(axis)))].concat();
        [field(1, name), field(2, field(1, tensor))].concat()
    };
    let line = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        ["input", name, axes] => field(11, declared(name, axes)),
        ["known", name, axes] => field(13, declared(name, axes)),
        ["weight", name, shape] => field(5, [numbers(1, shape), number(2, 1), field(8, name)].concat()),
        ["integers", name, shape, values] => {
            let raw =
                Vec::from_iter(values.split(',').flat_map(|one| one.parse::<i64>().unwrap().to_le_bytes()));
            field(5, [numbers(1, shape), number(2, 7), field(8, name), field(9, raw)].concat())
        }
        _ => field(1, node(line)),
    };
    text.lines().map(str::trim).filter(|one| !one.is_empty()).flat_map(line).collect()
}

fn model(text: &str) -> Message {
    [number(1, 9), field(7, graph(text)), field(8, number(2, 18))].concat()
}

/// A function from `x` to `y`, in the domain `own`.
fn function(name: &str, nodes: &[&str]) -> Message {
    let head = [field(1, name), field(4, "x"), field(5, "y"), field(10, "own")];
    field(25, Vec::from_iter(head.into_iter().chain(nodes.iter().map(|line| field(7, node(line)))).flatten()))
}

const RESNET: &str = "
    input x N,3,32,32
    weight w1 16,3,7,7
    weight w2 16,1,3,3
    weight w3 16,4,2,2
    weight w4 10,4
    a = Conv x w1 strides=2,2 pads=3,3,3,3
    b = Relu a
    c = MaxPool b kernel_shape=3,3 strides=2,2 ceil_mode=1
    d = Conv c w2 group=16 strides=2,2 auto_pad=SAME_UPPER
    e = ConvTranspose d w3 strides=2,2
    f = GlobalAveragePool e
    g = Flatten f
    y = Gemm g w4 transB=1";

#[test]
fn a_convolutional_network_needs_no_record_of_its_shapes() {
    expect![[r#"
        note: m.onnx: its open sizes are read with dims = { batch = [1, 4, 16] }; batch stands for `N`
        note: m.onnx: these nodes get no table of their own: Relu (1)
        [[gemm]] types = [f16] layouts = [NT]
          { m = { from = 1, to = 16 }, n = 10, k = 4, weight = 0.2 },
        [[conv]] types = [f16] layouts = [nchw]
          { batch = { from = 1, to = 16 }, channels = 3, size = [32, 32], window = [7, 7], stride = [2, 2], padding = [3, 3], filters = 16, weight = 0.2 },
          { batch = { from = 1, to = 16 }, channels = 16, size = [8, 8], window = [3, 3], stride = [2, 2], padding_end = [1, 1], filters = 16, groups = 16, weight = 0.2 },
        [[conv-transpose]] types = [f16] layouts = [nchw]
          { batch = { from = 1, to = 16 }, channels = 16, size = [4, 4], window = [2, 2], stride = [2, 2], filters = 4, weight = 0.2 },
        [[pool]] types = [f16] layouts = [nchw] reductions = [avg-pool]
          { batch = { from = 1, to = 16 }, channels = 4, size = [8, 8], adaptive = [1, 1], weight = 0.2 },
        [[pool]] types = [f16] layouts = [nchw] reductions = [max-pool]
          { batch = { from = 1, to = 16 }, channels = 16, size = [16, 16], window = [3, 3], stride = [2, 2], ceil_mode = true, weight = 0.2 },
    "#]].assert_eq(&drafted("m.onnx", model(RESNET), "--dtype f16"));
}

#[test]
fn a_group_chooses_the_type_the_layout_and_the_batch() {
    let keys = "types = 'f16'\nlayouts = 'nhwc'\nshapes = { file = 'm.onnx', dims.N = 2 }";
    let gemm = "shapes = { file = 'm.onnx', dims.batch = [1, 3] }";
    expect![[r#"
        avg-pool/f16/nhwc [2, 4, 1, 8]
        gemm/f32/NT [1, 10, 4, 1]
        gemm/f32/NT [3, 10, 4, 1]
        max-pool/f16/nhwc [2, 16, 1, 16]"#]]
    .assert_eq(&swept("m.onnx", model(RESNET), &[("pool", keys), ("gemm", gemm)]).join("\n"));
}

#[test]
fn bench_takes_a_model_for_any_type_and_layout_of_images() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", model(RESNET));
    let lists = Lists::read(&[sandbox.path("m.onnx").display().to_string()], &[]).unwrap();
    let count = |signature| lists.of(&*ops::built_in(signature).unwrap()).unwrap().len();
    assert_eq!(
        ["conv/f16/nhwc", "max-pool/bf16/nchw", "gemm/f16/NT", "gemm/f16/NN"].map(count),
        [6, 3, 3, 0]
    );
}

#[test]
fn a_transformers_computed_shapes_norms_and_attention_are_followed() {
    let text = "
        input ids batch_size,sequence_length
        weight table 100,64
        weight w 64,64
        integers zero 1 0
        integers two 1 2
        integers heads 2 4,-1
        x = Gather table ids
        mean = ReduceMean x axes=-1,
        centred = Sub x mean
        square = Pow centred two
        variance = ReduceMean square axes=-1,
        normed = Div centred variance
        projected = MatMul normed w
        shape = Shape projected
        outer = Slice shape zero two
        split = Concat outer heads axis=0
        parts = Reshape projected split
        q = Transpose parts perm=0,2,1,3
        k = Transpose parts perm=0,2,3,1
        scores = MatMul q k
        weights = Softmax scores
        y = MatMul weights q";
    expect![[r#"
        note: m.onnx: its open sizes are read with dims = { batch = [2], sequence_length = [8] }; batch stands for `batch_size`
        note: m.onnx: these nodes get no table of their own: Div (1), Pow (1), ReduceMean (1), Sub (1)
        [[gemm]] types = [f32] layouts = [NN]
          { m = 16, n = 64, k = 64 },
          { m = 8, n = 16, k = 8, batch = 8 },
        [[gemm]] types = [f32] layouts = [NT]
          { m = 8, n = 8, k = 16, batch = 8 },
        [[attention]] types = [f32]
          { batch = 2, queries = 8, heads = 4, dim = 16 },
        [[norm]] types = [f32] kinds = [layer-norm]
          { rows = 16, columns = 64 },
        [[softmax]] types = [f32]
          { rows = 64, columns = 8 },
        [[embedding]] types = [f32]
          { rows = 16, columns = 64 },
    "#]].assert_eq(&drafted("m.onnx", model(text), "--dim batch=2 --dim sequence_length=8"));
}

#[test]
fn fused_nodes_have_a_cache() {
    let text = "
        input x batch_size,sequence_length,64
        input past batch_size,2,past_sequence_length,16
        weight cos 99,8
        weight scale 64
        normed _ _ sum = com.microsoft.SkipSimplifiedLayerNormalization x x scale
        qkv = com.microsoft.MatMulNBits sum scale N=128 bits=4
        y = com.microsoft.GroupQueryAttention qkv _ _ past past _ _ cos cos num_heads=4 kv_num_heads=2 do_rotary=1";
    expect![[r#"
        note: m.onnx: its open sizes are read with dims = { batch = [1], past = [30], tokens = [1] }; batch stands for `batch_size`; past stands for `past_sequence_length`; tokens stands for `sequence_length`
        [[quantized-gemm]] types = [f16] formats = [u4]
          { m = 1, n = 128, k = 64 },
        [[attention]] types = [f16]
          { queries = 1, keys = 31, heads = 4, kv_heads = 2, dim = 16, causal = true },
        [[norm]] types = [f16] kinds = [rms-norm]
          { rows = 1, columns = 64 },
        [[rope]] types = [f16]
          { tokens = 1, heads = 4, dim = 16, kv_heads = 2 },
    "#]].assert_eq(&drafted(
        "m.onnx",
        model(text),
        "--dtype f16 --dim batch=1 --dim tokens=1 --dim past=30",
    ));
}

#[test]
fn functions_and_branches_are_entered() {
    let pool = function("Pool", &["y = MaxPool x kernel_shape=@window"]);
    let called = [model("input x 1,8,9\ny = own.Pool x window=3,\nz = Softmax y"), pool].concat();
    says(&drafted("m.onnx", called, ""), "{ rows = 8, columns = 7 }");

    let branch = field(5, [field(1, "then_branch"), field(6, graph("y = Softmax x"))].concat());
    let branching = field(7, field(1, [node("z = If x"), branch].concat()));
    says(&drafted("m.onnx", [model("input x 3,5"), branching].concat(), ""), "{ rows = 3, columns = 5 }");
}

#[test]
fn what_cannot_be_used_is_listed() {
    let text = "
        input x batch,8,6
        known told batch,5
        a = Softmax x axis=1
        told = own.Mystery x
        b = Softmax told
        untold = own.Riddle x
        c = Softmax untold";
    expect![[r#"
        note: m.onnx: its open sizes are read with dims = { batch = [2] }
        note: m.onnx: these nodes get no table of their own: Mystery (1)
        note: m.onnx: these nodes are left out, as their inputs' shapes are not known: Softmax (1)
        note: m.onnx: left out: Riddle, whose output's shape is not known (node `untold`); Softmax along another axis than the last (node `a`)
        [[softmax]] types = [f32]
          { rows = 2, columns = 5 },
    "#]].assert_eq(&drafted("m.onnx", model(text), "--dim batch=2"));
}

#[test]
fn a_bad_model_is_refused_by_its_cause() {
    let (whole, endless) = (model(RESNET), function("Loop", &["y = own.Loop x"]));
    let huge =
        RESNET.replace("32,32", "2000000000,2000000000").replace("2,2 pads", "0,9223372036854775807 pads");
    for (bytes, flags, words) in [
        (whole[..whole.len() / 2].to_vec(), "", "damaged or cut short"),
        (Vec::new(), "", "it has no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "", "git lfs pull"),
        ([model("input x 1\ny = own.Loop x"), endless].concat(), "", "32 levels"),
        (model(&huge), "", "it holds no call that can be used"),
        (whole, "--dim width=9", "no open size `width`; it has N, batch"),
    ] {
        says(&drafted("m.onnx", bytes, flags), words);
    }
}
