"""MambaBlock beside its peers, with the same weights: on one CPU thread, and on a GPU where there is one.

`--compile` adds torch.compile of our reference, which takes minutes to build.
"""

import argparse
import os
import time
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.race import race
from cmr_agent.models.mamba import MambaBlock, reference

os.environ["HF_HUB_OFFLINE"] = "1"

# Name: batch, length, d_model, d_state.
CPU_SHAPES = {
    "default, one window": (1, 32, 32, 8),
    "default, batch": (64, 32, 32, 8),
    "wide, one window": (1, 64, 64, 16),
    "wide, batch": (32, 64, 64, 16),
}
# The presets encode each channel on its own, so a batch of 16 windows is 16 sequences a channel.
GPU_SHAPES = {
    "default": (16, 32, 32, 8),
    "paderborn": (32, 181, 32, 8),
    "zema": (16, 77, 32, 8),
    "swat": (400, 32, 32, 8),
}


def with_weights(peer, block):
    peer.load_state_dict(block.state_dict())
    return peer


class Reference(MambaBlock):
    """Without the choice of back end, so that torch.compile gets one whole graph."""

    def forward(self, x):
        return reference.mix(x, self.weights())


def cpu_peers(block, compiled):
    from mambapy import mamba
    from transformers import MambaConfig, logging
    from transformers.models.mamba.modeling_mamba import MambaMixer

    logging.set_verbosity_error()
    config = partial(mamba.MambaConfig, d_model=block.d_model, n_layers=1, d_state=block.d_state)
    peers = {
        "mambapy parallel": with_weights(mamba.MambaBlock(config(pscan=True)), block),
        "mambapy sequential": with_weights(mamba.MambaBlock(config(pscan=False)), block),
        "transformers": with_weights(
            MambaMixer(MambaConfig(hidden_size=block.d_model, state_size=block.d_state), 0), block
        ),
    }
    if compiled:
        torch.compiler.reset()
        peers["torch.compile"] = torch.compile(
            with_weights(Reference(block.d_model, block.d_state), block), dynamic=False
        )
    return peers


def score(module, x):
    with torch.no_grad():
        return module(x)


def train(module, x):
    """Forward, and the gradients of the input and every weight."""
    return torch.autograd.grad(module(x).square().mean(), [x, *module.parameters()])


def check_agreement(modules, x):
    expected = score(modules["ours"], x)
    for module in modules.values():
        torch.testing.assert_close(score(module, x), expected, rtol=1e-3, atol=1e-4)


def cpu_table(compiled):
    torch.set_num_threads(1)
    print("MambaBlock on one CPU thread, µs a token\n")
    for row, (name, (batch, length, d_model, d_state)) in enumerate(CPU_SHAPES.items()):
        block, x = MambaBlock(d_model, d_state), torch.randn(batch, length, d_model, requires_grad=True)
        modules = {"ours": block, **cpu_peers(block, compiled)}
        check_agreement(modules, x)
        if row == 0:
            print(f"| shape | task | {' | '.join(modules)} | against the faster mambapy | against the fastest |")
            print("|---|---|" + "--:|" * (len(modules) + 2))
        for task in (score, train) if batch > 1 else (score,):
            seconds = race({peer: partial(task, module, x) for peer, module in modules.items()})
            cells = " | ".join(f"{each / batch / length * 1e6:.2f}" for each in seconds.values())
            ours = seconds.pop("ours")
            mambapy = min(seconds["mambapy parallel"], seconds["mambapy sequential"])
            ratios = f"{mambapy / ours:.1f}x | {min(seconds.values()) / ours:.1f}x"
            print(f"| {name} {batch, length, d_model, d_state} | {task.__name__} | {cells} | {ratios} |", flush=True)


def graphed(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def twenty_of(step):
    for _ in range(20):
        step()
    torch.cuda.synchronize()


def gpu_table():
    if not (torch.cuda.is_available() and find_spec("mamba_ssm")):
        print("\nMambaBlock on a GPU: unmeasured. It needs a GPU and mamba-ssm.")
        return
    from mamba_ssm import Mamba

    fused = "with" if find_spec("causal_conv1d") else "without"
    print(f"\nMambaBlock on {torch.cuda.get_device_name()}, µs a call; mamba-ssm {fused} causal-conv1d\n")
    print("| shape | task | CUDA graphs | ours | mamba-ssm | ratio |\n|---|---|---|--:|--:|--:|")
    for name, (batch, length, d_model, d_state) in GPU_SHAPES.items():
        block = MambaBlock(d_model, d_state).cuda()
        x = torch.randn(batch, length, d_model, device="cuda", requires_grad=True)
        modules = {"ours": block, "mamba-ssm": with_weights(Mamba(d_model, d_state), block).cuda()}
        check_agreement(modules, x)
        for task in (score, train):
            for graphs, wrap in (("no", lambda step: step), ("yes", graphed)):
                steps = {peer: partial(twenty_of, wrap(partial(task, each, x))) for peer, each in modules.items()}
                ours, theirs = (each / 20 * 1e6 for each in race(steps, clock=time.perf_counter).values())
                print(f"| {name} | {task.__name__} | {graphs} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}x |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true")
    torch.manual_seed(0)
    cpu_table(parser.parse_args().compile)
    gpu_table()


if __name__ == "__main__":
    main()
