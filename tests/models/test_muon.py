"""Muon against PyTorch's own, and across a checkpoint."""

import copy

import torch

from headway.models.muon import Muon


def weights():
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape)) for shape in [(8, 24), (8, 24), (24, 8), (8,)]]


def ours(of):
    return Muon([{"params": of[:3], "muon": True}, {"params": of[3:]}], lr=0.05, weight_decay=0.1, fused=True)


def take_steps(of, optimizers, steps):
    for step in steps:
        torch.manual_seed(step)
        for weight in of:
            weight.grad = torch.randn_like(weight)
        for optimizer in optimizers:
            optimizer.step()


def test_it_equals_pytorchs_muon_beside_adamw():
    found, expected = weights(), weights()
    stock = torch.optim.Muon(expected[:3], lr=0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    take_steps(found, [ours(found)], range(10))
    take_steps(expected, [stock, torch.optim.AdamW(expected[3:], lr=0.05, weight_decay=0.1)], range(10))
    for own, other, start in zip(found, expected, weights(), strict=True):
        assert (own - other).norm() < 0.03 * (other - start).norm()  # PyTorch's computes in bfloat16.


def test_it_goes_on_exactly_from_its_stored_state():
    unbroken = weights()
    first = ours(unbroken)
    take_steps(unbroken, [first], range(3))
    resumed = copy.deepcopy(unbroken)
    second = ours(resumed)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    take_steps(unbroken, [first], range(3, 6))
    take_steps(resumed, [second], range(3, 6))
    assert all(map(torch.equal, unbroken, resumed))
