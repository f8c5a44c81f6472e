import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mambapy import mamba as mambapy

import cmr_agent
from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import MambaBlock, set_backend
from tests.mamba.compare import assert_matches_reference, output_and_gradients, trained_like


def test_the_reference_equals_an_independent_implementation_with_the_same_weights():
    block, peer = trained_like(24), mambapy.MambaBlock(mambapy.MambaConfig(d_model=24, n_layers=1))
    peer.load_state_dict(block.state_dict())
    set_backend(block, "reference")
    x = torch.randn(3, 19, 24)
    torch.testing.assert_close(block(x), peer(x))


@given(
    sizes=st.tuples(st.integers(2, 40), st.integers(1, 20), st.integers(1, 6), st.integers(1, 3)),
    batch=st.integers(1, 9),
    length=st.integers(1, 70),
)
def test_the_cpu_kernel_matches_the_reference_at_any_size(sizes, batch, length):
    assert_matches_reference(trained_like(*sizes), torch.randn(batch, length, sizes[0]), "numba")


@pytest.mark.parametrize(("length", "scale"), [(1500, 1), (40, 1e-3), (40, 300)])
def test_the_cpu_kernel_matches_on_long_faint_and_wild_input(length, scale):
    assert_matches_reference(trained_like(16), scale * torch.randn(2, length, 16), "numba", tolerance=2e-4)


def test_strided_input_is_read_correctly():
    assert_matches_reference(trained_like(16), torch.randn(16, 4, 18).permute(1, 2, 0)[:, ::2], "numba")


@torch.no_grad()
def test_a_sequence_gives_the_same_bits_in_any_batch_and_ignores_its_future():
    block, x = trained_like(32), torch.randn(11, 13, 32)
    whole = block(x)
    assert torch.equal(whole, torch.cat([block(one[None]) for one in x]))
    assert torch.equal(whole[:, :5], block(x[:, :5]))


@torch.no_grad()
def test_a_nan_spoils_only_the_rest_of_its_own_sequence():
    x = torch.randn(3, 10, 20)
    x[1, 4, 7] = torch.nan
    expected = torch.zeros(3, 10, 20, dtype=torch.bool)
    expected[1, 4:] = True
    assert torch.equal(trained_like(20)(x).isnan(), expected)


def test_an_empty_batch_gives_an_empty_result_and_zero_gradients():
    found = output_and_gradients(trained_like(8), torch.zeros(0, 5, 8), torch.zeros(0, 5, 8))
    assert found["out"].shape == (0, 5, 8)
    assert not found["A_log"].any()


def test_a_batch_shared_among_threads_matches_the_reference():
    before = torch.get_num_threads()
    block, x = trained_like(32, 2), torch.randn(301, 16, 32)
    alone = block(x)
    torch.set_num_threads(3)
    try:
        shared = output_and_gradients(block, x, x)
    finally:
        torch.set_num_threads(before)
    assert torch.equal(shared["out"], alone)
    set_backend(block, "reference")
    for name, expected in output_and_gradients(block, x, x).items():
        assert (shared[name] - expected).norm() < 1e-4 * expected.norm(), name


def test_callers_on_several_threads_do_not_disturb_each_other():
    block, inputs = trained_like(32), [torch.randn(20, 10 + i, 32) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: output_and_gradients(block, x, x), inputs))
    for x, result in zip(inputs, results, strict=True):
        torch.testing.assert_close(result, output_and_gradients(block, x, x), rtol=0, atol=0)


def test_a_spawned_process_gives_the_same_result():
    block, x = trained_like(16).requires_grad_(False), torch.randn(2, 9, 16)
    expected = block(x)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert torch.equal(pool.submit(block, x).result(), expected)


def test_it_runs_on_a_plain_processor_with_nowhere_to_cache(tmp_path):
    shutil.copytree(Path(cmr_agent.__file__).parent, tmp_path / "cmr_agent", ignore=shutil.ignore_patterns("__py*"))
    # Files in the way stop even root from making the cache folders.
    for blocked in ("cmr_agent/models/mamba/__pycache__", "home"):
        (tmp_path / blocked).touch()
    home = str(tmp_path / "home")
    script = """
import torch
from cmr_agent.models import simd
from cmr_agent.models.mamba import MambaBlock, cpu_forward
assert simd.LANES == 8 and cpu_forward.forward.stats.cache_path is None
block, x = MambaBlock(12), torch.randn(2, 9, 12)
fused, block.backend = block(x), "reference"
torch.testing.assert_close(fused, block(x))
"""
    settings = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home, "NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, check=True)


def test_other_precisions_take_the_reference():
    block, x = trained_like(8), torch.randn(2, 5, 8)
    torch.testing.assert_close(block(x), block.double()(x.double()).float())


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 9), (2, 0, 8)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match="Expected"):
        MambaBlock(8)(torch.zeros(shape))


def test_an_unusable_back_end_is_named():
    with pytest.raises(UserError, match="Choose from auto, numba"):
        MambaBlock(8, backend="cuda")
    with pytest.raises(UserError, match="needs a GPU" if find_spec("mamba_ssm") else "pip install mamba-ssm"):
        MambaBlock(8, backend="mamba-ssm")(torch.zeros(1, 2, 8))
