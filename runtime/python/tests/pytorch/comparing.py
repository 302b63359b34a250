"""Compiled models against eager ones."""

import os
from pathlib import Path

import pytest
import torch
from torch import nn

from kernelpack.torch import explain

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
RESNET_18 = CACHE / "kernelpack/models/resnet18.a1_in1k.safetensors"
needs_weights = pytest.mark.skipif(not RESNET_18.exists(), reason="tests/install-tools has not fetched the weights")

# Of the result's largest magnitude. Each is some tens of roundings in its type.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def compile(model, **options):
    return torch.compile(model, backend="kernelpack", fullgraph=True, **options)


def trained(model):
    """In evaluation mode, with batch norms that are not the identity."""
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            for values in (norm.running_mean, norm.running_var, *norm.parameters()):
                values.uniform_(0.5, 1.5)
    return model.eval()


def check(compiled, model, *inputs):
    """Requires PyTorch's values and strides, and returns the report."""
    with explain() as report:
        actual = compiled(*inputs)
    expected = model(*inputs)
    for ours, theirs in zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]:
        tolerance = TOLERANCES.get(theirs.dtype, 0) * theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
        assert ours.is_contiguous() == theirs.is_contiguous()
    return report


def compare(model, *inputs, **options):
    return check(compile(model, **options), model, *inputs)
