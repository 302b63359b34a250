"""Weights are prepared once, and again after any change."""

import gc

import pytest
import torch
from comparing import check, compile, trained
from standin import activity
from torch import nn, randn

import kernelpack


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 200)
    return trained(nn.Sequential(*layers))


def uploads(compiled, x):
    with activity() as counts:
        compiled(x)
    # The input and the result are one wait each.
    return counts["synchronisations"] - 2


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "one value": lambda model: model[3].weight[100, 7].add_(5),
    "a checkpoint": lambda model: model.load_state_dict(network().state_dict()),
    "another checkpoint's tensors": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "a new parameter": lambda model: setattr(model[3], "bias", nn.Parameter(randn(200))),
    "new data": lambda model: setattr(model[0].weight, "data", randn(4, 3, 3, 3)),
    "through data": lambda model: model[0].weight.data.normal_(),
    "a row through data": lambda model: model[3].weight.data[123].add_(1),
    "a column through numpy": lambda model: model[3].weight.detach().numpy()[:, 17].fill(1),
    "the norm's own statistics": lambda model: (model.train()(randn(2, 3, 5, 5)), model.eval()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(change):
    model, x = network(), randn(2, 3, 5, 5)
    compiled = compile(model)
    before = compiled(x)
    assert uploads(compiled, x) == 0
    change(model)
    assert not torch.allclose(model(x), before, atol=1e-3)
    check(compiled, model, x)
    assert uploads(compiled, x) == 0


def test_a_transposed_convolutions_filters_are_repacked_once():
    model = nn.ConvTranspose2d(16, 16, 3, 2).half()
    x, weight = randn(1, 16, 4, 4).half().to(memory_format=torch.channels_last), model.weight.detach()
    weight = weight.contiguous(memory_format=torch.channels_last)

    def launches(compiled, *inputs):
        compiled(*inputs)
        with activity() as counts:
            compiled(*inputs)
        return counts["launches"]

    from_input = compile(lambda x, weight: nn.functional.conv_transpose2d(x, weight, stride=2))
    assert launches(compile(model), x) < launches(from_input, x, weight)


def test_weights_that_were_made_in_inference_mode_are_watched_too():
    with torch.inference_mode():
        model, x = network(), randn(2, 3, 5, 5)
        compiled = compile(model)
        check(compiled, model, x)
        model[0].weight.neg_()
        check(compiled, model, x)


def test_a_cache_is_no_weight():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(1, 4, 512, 64))

        def forward(self, queries):
            return queries @ self.keys.mT

    with torch.inference_mode():
        model, queries = Attending(), randn(1, 4, 1, 64)
        compiled = compile(model)
        for token in range(4):
            model.keys[0, 1, token, 5] = 1
            check(compiled, model, queries)


def test_what_a_model_changes_itself_is_no_weight():
    class Counting(nn.Embedding):
        def forward(self):
            row = super().forward(self.position)
            self.position += 1
            return row

    with torch.inference_mode():
        model = Counting(3, 4)
        model.register_buffer("position", torch.zeros(1, dtype=torch.int64))
        compiled = compile(model, options={"frozen_weights": True})
        assert torch.equal(torch.cat([compiled() for _ in range(3)]), model.weight)


def test_a_negated_view_is_refused():
    with pytest.raises(ValueError, match="resolve_neg"):
        kernelpack.asarray(torch.tensor([1 + 2j]).conj().imag)


def test_frozen_weights_are_not_read_but_counted_changes_still_show():
    model, x = network(), randn(2, 3, 5, 5)
    compiled = compile(model, options={"frozen_weights": True})
    compiled(x)
    model[0].weight.data.neg_()
    assert uploads(compiled, x) == 0
    model[0].bias.neg_()
    check(compiled, model, x)


def test_models_that_share_a_graph_keep_their_own_weights_and_free_them():
    run, models, x = compile(lambda model, x: model(x)), [network(), network()], randn(2, 3, 5, 5)
    run(models[0], x)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(run(models[1], x), models[1](x))
        assert [uploads(lambda x, index=index: run(models[index], x), x) for index in (0, 1)] == [0, 0]
    kernelpack.empty_cache()
    with activity() as counts:
        models.pop()
        gc.collect()
        kernelpack.empty_cache()
    assert counts["frees"] >= 4
