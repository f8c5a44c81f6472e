"""Holds a back end to the reference, which runs in float64."""

import copy

import torch

from cmr_agent.models.mamba import MambaBlock


def trained_like(d_model, d_state=16, d_conv=4, expand=2, seed=0):
    """Away from the initial weights, where the scan adds so little that an error in it could hide."""
    torch.manual_seed(seed)
    block = MambaBlock(d_model, d_state, d_conv, expand)
    with torch.no_grad():
        block.x_proj.weight.mul_(4)
        block.dt_proj.bias.uniform_(-6, 2)
        block.A_log.add_(torch.randn_like(block.A_log))
        block.D.normal_()
    return block


def output_and_gradients(block, x, d_out):
    x = x.detach().requires_grad_()
    out = block(x)
    names, inputs = zip(("x", x), *block.named_parameters(), strict=True)
    return {"out": out.detach(), **dict(zip(names, torch.autograd.grad(out, inputs, d_out), strict=True))}


def assert_matches_reference(block, x, backend, device="cpu", tolerance=5e-5):
    d_out = torch.randn_like(x)
    tested, reference = copy.deepcopy(block).to(device), copy.deepcopy(block).double()
    tested.backend, reference.backend = backend, "reference"
    found = output_and_gradients(tested, x.to(device), d_out.to(device))
    for name, expected in output_and_gradients(reference, x.double(), d_out.double()).items():
        assert found[name].shape == expected.shape, name
        assert (found[name].cpu() - expected).norm() <= tolerance * expected.norm() + 1e-9, name
    with torch.no_grad():
        assert torch.equal(tested(x.to(device)), found["out"])
