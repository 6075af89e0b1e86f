"""`FastDropout` has the expected dropout statistics."""

import pytest
import torch

from sentlab.nn.dropout import FastDropout


def test_fast_dropout_preserves_mean_and_uses_pytorch_seed():
    dropout = FastDropout(0.1)
    inputs = torch.ones(301, 999, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(inputs), dropout(inputs)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    assert first.mean().item() == pytest.approx(1, abs=3e-3)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=1e-3)
    assert torch.autograd.grad(first.sum(), inputs)[0].equal(first)
    torch.manual_seed(0)
    assert dropout(inputs).equal(first)
    assert dropout.eval()(inputs).equal(inputs)
