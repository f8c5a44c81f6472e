"""Triton reads TRITON_INTERPRET when a kernel is defined, so the interpreted checks run in a process of their own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import MambaBlock
from cmr_agent.models.mamba.block import gpu_backend, triton_holds
from tests.mamba.compare import assert_matches_reference, trained_like
from tests.support.needs import lacking

# Block sizes, batch and length: ragged blocks of channels, states and time, and a sequence shorter than the taps.
SHAPES = [((8, 8, 4, 2), 2, 35), ((18, 5, 3, 2), 2, 6), ((4, 16, 4, 1), 1, 2), ((3, 1, 1, 1), 1, 1)]


@pytest.fixture
def triton():
    return pytest.importorskip("triton") if find_spec("triton") else lacking("triton is not installed")


def check_shapes(backend, device, shapes=SHAPES):
    for sizes, batch, length in shapes:
        assert_matches_reference(trained_like(*sizes), torch.randn(batch, length, sizes[0]), backend, device)


def test_the_triton_kernels_match_the_reference_under_the_interpreter(triton):
    script = "from tests.mamba.test_gpu import check_shapes; check_shapes('triton', 'cpu')"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment, check=True)


@pytest.mark.parametrize("sizes", [(32, 8, 4), (64, 32, 8)], ids=["default", "largest"])
def test_the_triton_kernels_compile_and_fit_a_small_gpu(triton, sizes, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from cmr_agent.models.mamba import gpu

    shared_memory = {}

    def compile_only(kernel, *arguments, grid, warmup, num_warps=4, **constants):
        kinds = ["*fp32" if torch.is_tensor(each) else "i32" for each in arguments] + ["constexpr"] * len(constants)
        source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, kinds, strict=True)), constants)
        compiled = triton.compile(source, target=GPUTarget("cuda", 86, 32), options={"num_warps": num_warps})
        shared_memory[kernel.__name__] = compiled.metadata.shared

    if triton.knobs.runtime.interpret:
        pytest.skip("the interpreter does not compile")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    gpu._Trained.apply(torch.zeros(2, 32, sizes[0]), *MambaBlock(*sizes).weights()).sum().backward()
    assert len(shared_memory) == 6
    assert max(shared_memory.values()) <= 99 * 1024, shared_memory


def test_a_block_too_large_for_the_triton_kernels_takes_another_back_end(triton, monkeypatch):
    from cmr_agent.models.mamba import gpu

    monkeypatch.delenv("CMR_AGENT_GPU_BACKEND", raising=False)
    assert gpu_backend.__wrapped__(triton_holds(256, 8, 4)) in ("mamba-ssm", "reference")
    with pytest.raises(UserError, match="d_model up to 64"):
        gpu.Plan(256, 512, 8, 16, 4)


def test_triton_on_a_cpu_is_refused(triton, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(UserError, match="on a GPU"):
        MambaBlock(8, backend="triton")(torch.zeros(1, 2, 8))


def test_the_environment_chooses_the_gpu_back_end_and_leaves_the_cpu_alone(triton, monkeypatch):
    def chosen(value):
        monkeypatch.setenv("CMR_AGENT_GPU_BACKEND", value)
        return gpu_backend.__wrapped__()

    assert [chosen(value) for value in ("", "auto", "mamba-ssm")] == ["triton", "triton", "mamba-ssm"]
    assert MambaBlock(8)(torch.ones(1, 2, 8)).isfinite().all()
    with pytest.raises(UserError, match="Choose from auto, triton"):
        chosen("numba")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("backend", ["auto", "triton", "mamba-ssm"])
def test_on_a_gpu_each_back_end_matches_the_reference(backend, monkeypatch):
    if backend == "mamba-ssm":
        pytest.importorskip("mamba_ssm")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    check_shapes(backend, "cuda", [*SHAPES, ((32, 8, 4, 2), 48, 181), ((64, 32, 8, 2), 3, 40)])
