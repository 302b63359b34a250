"""Whole networks as users have them, and the programs that come with the package."""

import re
from collections import Counter

import numpy
import pytest
import timm
import torch
from comparing import RESNET_18, compare, needs_weights, trained
from networks import MobileNet, UNet
from PIL import Image
from standin import ROOT, manual_blocks, run_python
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from timm.models.resnet import Bottleneck, ResNet
from timm.models.vision_transformer import Block
from torch import randn


@needs_weights
def test_resnet_18_gives_pytorchs_logits_with_every_layer_on_our_kernels():
    model = timm.create_model("resnet18", checkpoint_path=RESNET_18).eval()
    report = compare(model, randn(1, 3, 40, 40))
    assert report.left == []
    assert sorted(name.split()[0] for name in report.ran) == ["addmm", *["convolution"] * 20, "max_pool2d", "mean"]
    assert report.ran.count("convolution + batch_norm + add + relu") == 8


def test_a_bottleneck_resnet(either_device):
    model = ResNet(Bottleneck, (1, 1, 1, 1), num_classes=10, channels=(8, 8, 16, 16))
    assert compare(trained(model), randn(2, 3, 24, 24)).left == []


in_each_form = pytest.mark.parametrize(
    ("dtype", "memory_format"),
    [
        (torch.float32, torch.contiguous_format),
        (torch.float32, torch.channels_last),
        (torch.float16, torch.channels_last),
    ],
    ids=str,
)


@in_each_form
def test_a_u_net(dtype, memory_format):
    model = trained(UNet()).to(dtype, memory_format=memory_format)
    report = compare(model, randn(1, 3, 8, 12).to(dtype, memory_format=memory_format))
    assert report.ran == [
        *["convolution + batch_norm + relu", "max_pool2d"] * 2,
        "convolution + batch_norm + gelu",
        *["conv_transpose", "convolution + batch_norm + leaky_relu"] * 2,
        "convolution",
    ]
    assert report.left == ["cat"] * 2


@in_each_form
def test_a_mobilenet(dtype, memory_format):
    model = trained(MobileNet()).to(dtype, memory_format=memory_format)
    # Values this large reach ReLU6's upper bound.
    report = compare(model, (8 * randn(2, 3, 12, 12)).to(dtype, memory_format=memory_format))
    assert Counter(report.ran) == {
        "pad + convolution + hardtanh": 1,
        "convolution + batch_norm + hardtanh": 4,
        "convolution + batch_norm + hardswish": 2,
        "convolution + batch_norm + add": 2,
        "convolution + batch_norm": 1,
        **dict.fromkeys(["mean", "convolution + relu", "convolution"], 1),
        **dict.fromkeys(["adaptive_avg_pool2d", "addmm + hardswish", "addmm"], 1),
    }
    assert report.left == ["hardsigmoid", "mul"]


def test_timms_mobilenet():
    model = timm.create_model("mobilenetv3_small_050", num_classes=10)
    report = compare(trained(model), randn(1, 3, 24, 24))
    assert set(report.left) == {"hardsigmoid", "mul"}


def test_a_transformer_block(either_device):
    report = compare(Block(16, num_heads=2, qkv_bias=True).eval(), randn(2, 5, 16), dynamic=True)
    assert report.ran == [
        "layer_norm",
        "addmm",
        "attention",
        "addmm + add",
        "layer_norm",
        "addmm + gelu",
        "addmm + add",
    ]


@needs_weights
def test_the_example_counts_right_and_wrong_answers(tmp_path):
    model = timm.create_model("resnet18", checkpoint_path=RESNET_18).eval()
    preprocess = create_transform(**resolve_model_data_config(model) | {"input_size": (3, 16, 16)})
    # One image is filed under its likeliest class, and the other under its third likeliest.
    for seed, rank in [(0, 0), (1, 2)]:
        image = Image.fromarray(numpy.random.default_rng(seed).integers(0, 256, (20, 20, 3), "uint8"))
        label = model(preprocess(image)[None]).topk(5).indices[0, rank]
        folder = tmp_path / ImageNetInfo().label_names()[label]
        folder.mkdir(exist_ok=True)
        image.save(folder / f"{seed}.png")
    options = ["--model", "resnet18", "--weights", RESNET_18, "--size", "16", "--dtype", "float32", "--workers", "0"]
    output = run_python(ROOT / "runtime/python/examples/imagenet.py", tmp_path, *options)
    assert re.search(r"kernelpack +50.0% +100.0% +[0-9.]+  emulated", output), output
    assert re.search(r"PyTorch +50.0% +100.0% +[0-9.]+  measured on the CPU", output), output
    assert output.endswith("Left to PyTorch: nothing\n")


def test_the_gpu_script_finds_the_backend_without_importing_it():
    output = run_python(ROOT / "runtime/python/tests/gpu.py")
    assert re.search("compiled on cpu tensors .* passed", output)
    assert output.count("SKIPPED: this PyTorch has no CUDA") == 4


@pytest.mark.parametrize(("program", "lines"), manual_blocks(with_pytorch=True))
def test_the_manual(program, lines, capsys):
    with torch.enable_grad():
        exec(program, {})  # noqa: S102
    assert capsys.readouterr().out.splitlines() == lines
