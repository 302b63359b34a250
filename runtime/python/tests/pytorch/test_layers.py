"""What the backend runs, fuses and leaves."""

import pytest
import torch
import torch.nn.functional as F
from comparing import check, compare, compile, trained
from standin import CUSTOM_PACK, activity
from torch import nn, randn
from torch.fx.experimental.proxy_tensor import make_fx

import kernelpack
from kernelpack.torch import custom_op, explain
from kernelpack.torch._fusion import DESCRIPTION, fuse


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + x


def conv(*sizes, **options):
    return nn.Conv2d(*sizes or (4, 4, 3), **{"padding": 1} | options)


IMAGE = (2, 4, 6, 6)
# A model's layers, its input's shape, what runs on our kernels, and what is left.
MODELS = [
    ([conv(), nn.BatchNorm2d(4), nn.ReLU(inplace=True)], IMAGE, ["convolution + batch_norm + relu"], []),
    (
        [Residual(conv(bias=False), nn.BatchNorm2d(4, affine=False)), nn.ELU()],
        IMAGE,
        ["convolution + batch_norm + add + elu"],
        [],
    ),
    ([Residual(conv()), nn.BatchNorm2d(4)], IMAGE, ["convolution + add"], ["_native_batch_norm_legit_no_training"]),
    ([Residual(conv(), nn.SiLU())], IMAGE, ["convolution + silu"], ["add"]),
    ([conv(), nn.ELU(0.5), conv(4, 8, 3, groups=4, stride=2, dilation=2)], IMAGE, ["convolution"] * 2, ["elu"]),
    (
        [nn.Conv1d(4, 3, 2), nn.BatchNorm1d(3), nn.MaxPool1d(2)],
        (2, 4, 9),
        ["convolution + batch_norm", "max_pool2d"],
        [],
    ),
    ([nn.Conv3d(2, 3, 2), nn.AvgPool3d(2, ceil_mode=True)], (1, 2, 4, 4, 5), ["convolution", "avg_pool3d"], []),
    ([conv()], (4, 5, 5), ["convolution"], []),
    (
        [nn.MaxPool2d(2, padding=1, ceil_mode=True), nn.AdaptiveMaxPool2d(1)],
        (1, 2, 5, 5),
        ["max_pool2d", "adaptive_max_pool2d"],
        [],
    ),
    (
        [nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AdaptiveAvgPool2d((3, 1))],
        IMAGE,
        ["avg_pool2d", "adaptive_avg_pool2d"],
        [],
    ),
    (
        [conv(), nn.Flatten(), nn.Linear(144, 5), nn.BatchNorm1d(5), nn.Sigmoid()],
        IMAGE,
        ["convolution", "addmm + batch_norm + sigmoid"],
        [],
    ),
    (
        [nn.Linear(8, 8), nn.GELU(), Residual(nn.Linear(8, 8, bias=False), nn.Dropout())],
        (2, 3, 8),
        ["addmm + gelu", "mm + add"],
        [],
    ),
    ([nn.Linear(8, 4), nn.GELU("tanh")], (8,), ["addmm + gelu"], []),
    ([conv(), nn.Linear(6, 3)], IMAGE, ["convolution", "addmm"], []),
    ([conv(), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=1.5), conv()], IMAGE, ["convolution"] * 2, None),
    ([conv(), nn.Tanh(), nn.PixelShuffle(2), nn.Flatten()], IMAGE, ["convolution"], ["tanh", "pixel_shuffle"]),
    ([nn.utils.parametrizations.weight_norm(conv())], IMAGE, ["convolution"], []),
    (
        [
            nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=(1, 0), groups=2),
            nn.BatchNorm2d(6),
            nn.LeakyReLU(0.2, True),
        ],
        IMAGE,
        ["conv_transpose + batch_norm + leaky_relu"],
        [],
    ),
    (
        [nn.ConstantPad1d(1, 0), nn.ConvTranspose1d(4, 3, 2, 2, dilation=2)],
        (2, 4, 5),
        ["conv_transpose"],
        ["constant_pad_nd"],
    ),
    (
        [Residual(nn.ConvTranspose3d(2, 2, 3, padding=1)), nn.GELU()],
        (1, 2, 2, 3, 4),
        ["conv_transpose + add + gelu"],
        [],
    ),
    ([conv(4, 4, (2, 4), padding="same"), nn.ReLU6(True)], IMAGE, ["pad + convolution + hardtanh"], []),
    ([nn.ZeroPad2d((0, 1, 2, 0)), conv(stride=2), nn.Hardswish(True)], IMAGE, ["pad + convolution + hardswish"], []),
    (
        [nn.Upsample(scale_factor=(2, 3)), nn.ZeroPad1d((2, 0)), conv(), nn.Hardtanh(-0.5, 0.25)],
        IMAGE,
        ["upsample + pad + convolution + hardtanh"],
        [],
    ),
    ([nn.Upsample(15, mode="nearest-exact"), nn.Conv1d(4, 2, 3)], (2, 4, 5), ["upsample + convolution"], []),
    (
        [nn.Linear(8, 8), nn.Hardswish(), nn.Linear(8, 8), nn.LeakyReLU(3.0), nn.Linear(8, 8), nn.ReLU6()],
        (2, 3, 8),
        ["addmm + hardswish", "addmm + leaky_relu", "addmm + hardtanh"],
        [],
    ),
    (
        [nn.AdaptiveAvgPool2d((4, 7)), nn.AdaptiveMaxPool2d(3)],
        IMAGE,
        ["adaptive_avg_pool2d", "adaptive_max_pool2d"],
        [],
    ),
    ([nn.AdaptiveAvgPool1d(3)], (2, 4, 10), ["adaptive_avg_pool2d"], []),
    ([nn.AdaptiveMaxPool3d((2, None, 3))], (1, 2, 3, 2, 5), ["adaptive_max_pool3d"], []),
    ([nn.MaxPool2d(2, return_indices=True)], IMAGE, [], ["max_pool2d_with_indices, since its indices are used"]),
    ([nn.Linear(4, 4)], (0, 4), [], ["addmm, since it is empty"]),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layers", "shape", "ran", "left"), MODELS, ids=[", ".join(one[2] or one[3]) for one in MODELS]
)
def test_a_model(layers, shape, ran, left, either_device):
    report = compare(trained(nn.Sequential(*layers)), randn(shape))
    assert report.ran == ran
    assert left is None or report.left == left


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_in_channels_last(dtype, either_device):
    model = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    model = trained(model).to(dtype, memory_format=torch.channels_last)
    assert compare(model, randn(IMAGE, dtype=dtype).to(memory_format=torch.channels_last)).left == []


def test_autocast_casts_the_weights_only_once():
    model = trained(nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU()))
    with torch.autocast("cpu", torch.bfloat16):
        report = compare(model, randn(IMAGE))
    assert (report.ran, report.left) == (["convolution + batch_norm + relu"], ["_to_copy"])


def test_operands_that_are_inputs_and_views_with_any_strides(either_device):
    def function(x, weight, a, b, bias):
        y = F.conv2d(x[:, ::2], weight)
        scores = torch.baddbmm(bias, a.transpose(1, 2), b.expand(2, -1, -1), alpha=0.5)
        return y, F.avg_pool2d(y[:, 1:].transpose(2, 3), 2), scores[:, ::2, ::2] @ a[:, :2], y + y, a[0].T @ b[0] + bias

    report = compare(function, randn(IMAGE), randn(3, 2, 3, 2), randn(2, 5, 6), randn(1, 5, 4), randn(4))
    assert report.ran == ["convolution", "baddbmm", "avg_pool2d", "bmm", "mm + add"]


def test_a_result_that_is_used_twice_is_not_fused_away():
    def function(x, weight):
        y = x @ weight
        return y, y.relu(), (x @ weight.T).double() + y, torch.add(x @ x.T, y, alpha=2), x.long() @ x.long()

    report = compare(function, randn(4, 4), randn(4, 4).round())
    assert report.ran == ["mm"] * 3 and "mm, since it is in torch.int64" in report.left


def test_a_clamp_is_fused_if_its_bounds_are_numbers_in_order():
    def function(x, weight, bound):
        fused = (x @ weight).clamp_(min=0.5), (x @ weight).clamp_max(-1), (x @ weight).clip(-1, 2)
        return *fused, (x @ weight).clamp(1, -1), (x @ weight).clamp(max=bound)

    report = compare(function, randn(4, 4), randn(4, 4), randn(4))
    assert report.ran == ["mm + clamp", "mm + clamp_max", "mm + clamp", "mm", "mm"]


def test_a_padding_that_crops_adds_channels_or_is_not_zero_is_left():
    def function(x, weight):
        padded = F.pad(x, (1, -1)), F.pad(x[:, 1:], (0, 0, 0, 0, 1, 0)), F.pad(x, (0, 1), value=2)
        return tuple(F.conv2d(one, weight) for one in padded)

    report = compare(function, randn(IMAGE), randn(2, 4, 2, 2))
    assert (report.ran, report.left) == (["convolution"] * 3, ["constant_pad_nd"] * 3)


def test_one_graph_pads_transposes_and_pools_images_of_any_size():
    def function(x, weight):
        y = F.conv2d(F.pad(x, (0, x.shape[3] % 2, 1, x.shape[2] % 2)), weight, stride=2, padding=1)
        return F.adaptive_avg_pool2d(F.conv_transpose2d(F.relu6(y), weight, stride=2), 3)

    compiled, weight = compile(function, dynamic=True), randn(4, 4, 3, 3)
    check(compiled, function, randn(2, 4, 6, 7), weight)
    with torch.compiler.set_stance("fail_on_recompile"):
        report = check(compiled, function, randn(3, 4, 9, 8), weight)
    assert report.ran == ["pad + convolution + hardtanh", "conv_transpose", "adaptive_avg_pool2d"]


def test_upsampling_is_fused_in_inference_mode_too():
    with torch.inference_mode():
        report = compare(nn.Sequential(nn.Upsample(scale_factor=2), conv()), randn(IMAGE))
    assert (report.ran, report.left) == (["upsample + convolution"], [])


def test_adjacent_layers_keep_their_values_on_the_gpu():
    model = nn.Sequential(
        conv(), nn.ReLU(), nn.MaxPool2d(2), conv(), nn.Flatten(), nn.Dropout(), nn.Linear(36, 3)
    ).eval()
    compiled, x = compile(model), randn(IMAGE)
    check(compiled, model, x)
    with activity() as counts:
        compiled(x)
    # Each copy from or to the host is one wait. A plan's workspace goes back to its pool, but no array ever does.
    assert (counts["synchronisations"], counts["allocations"] - counts["frees"]) == (2, 0)


def test_one_graph_serves_all_batch_and_image_sizes(either_device):
    model = nn.Sequential(Residual(conv()), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    compiled = compile(model, dynamic=True)
    check(compiled, model, randn(2, 4, 6, 8))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(3, 4, 6, 8), (5, 4, 7, 10)]:
            assert check(compiled, model, randn(shape)).left == []


def test_a_model_that_needs_gradients_is_refused_and_one_that_turns_them_off_is_not(either_device):
    model = nn.Linear(4, 4)
    with torch.enable_grad():
        with pytest.raises(RuntimeError, match="requires gradients.*torch.no_grad"):
            compile(model)(randn(2, 4))
        assert compare(torch.no_grad()(lambda x: model(x)), randn(2, 4)).ran == ["addmm"]
        with pytest.raises(ValueError, match="`a` requires gradients"):
            kernelpack.matmul(model.weight, model.weight)


def test_a_built_in_operator_writes_in_place(either_device):
    """pytorch/pytorch#120441"""

    def update(out, a, b):
        out.addmm_(a, b).relu_()

    whole, a, b = randn(3, 8), randn(3, 4), randn(4, 5)
    expected = whole.clone()
    update(expected[:, :5], a, b)
    with explain() as report:
        compile(update)(whole[:, :5], a, b)
    assert report.ran == ["addmm + relu"]
    torch.testing.assert_close(whole, expected)


@pytest.mark.parametrize("backend", ["kernelpack", "aot_eager"])
def test_a_users_operation_writes_in_place(backend):
    """pytorch/pytorch#120441"""
    add = custom_op(kernelpack.load(CUSTOM_PACK)["vector_add"])

    def function(out, a, b):
        add(out, a, b + 1, n=a.numel())
        return out * 2

    out, a, b = torch.zeros(2, 3), randn(2, 3), randn(2, 3)
    with explain() as report:
        doubled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)(out, a, b)
    assert torch.equal(out, a + (b + 1)) and torch.equal(doubled, 2 * out)
    assert report.ran == (["vector_add"] if backend == "kernelpack" else [])


def test_the_batch_norm_that_is_traced_for_cuda_tensors_is_folded_too():
    def function(x, weight, *norm):
        return torch.ops.aten.cudnn_batch_norm(F.conv2d(x, weight), *norm, False, 0.1, 1e-5)[0]

    graph = make_fx(function, tracing_mode="fake")(randn(IMAGE), randn(3, 4, 1, 1), *randn(4, 3)).graph
    fuse(graph)
    assert [node.meta[DESCRIPTION] for node in graph.nodes if DESCRIPTION in node.meta] == ["convolution + batch_norm"]


def test_cpu_tensors_are_uploaded_only_on_request():
    a, b = torch.randint(-2, 3, (2, 16, 16)).to(torch.float8_e4m3fn)
    with pytest.raises(TypeError, match="`a` is in the host's memory"):
        kernelpack.matmul(a, b)
    on_hopper = kernelpack.asarray(a, device=1), kernelpack.asarray(b.T, device=1)
    result = kernelpack.matmul(*on_hopper, dtype=torch.float32, fast_accumulation=True)
    assert torch.equal(torch.from_numpy(result.numpy()), a.float() @ b.float().T)
