"""Two gloo ranks with unequal shares against one process on the joined batch."""

import os

import pytest
import torch
from torch import distributed, multiprocessing

from hypexp.kernels.backend import use_kernels
from hypexp.nn import (
    Curvature,
    LorentzBatchNorm2d,
    LorentzConv2d,
    PoincareResidualBlock,
    synchronise_batch_norm,
)

SHARES = (slice(0, 1), slice(1, 4))
CASES = [(method, kernels) for method in ("midpoint", "frechet", "tangent") for kernels in ("torch", "cpu")]
CASES += [("lorentz", "torch"), ("lorentz", "cpu")]
# Triton runs on CPU tensors only in its interpreter.
CASES += [] if torch.cuda.is_available() else [("midpoint", "triton"), ("tangent", "triton")]


def step(method, kernels, share=slice(None)):
    torch.manual_seed(0)
    c = Curvature(0.4, learnable=True)
    if method == "lorentz":
        block = torch.nn.Sequential(
            LorentzConv2d(3, 3, 3, padding=1, c=c), LorentzBatchNorm2d(3, c=c)
        ).double()
    else:
        block = PoincareResidualBlock(3, 3, c=c, norm=method).double()
    images, incoming = torch.randn(2, 4, 3, 3, 2, dtype=torch.float64)[:, share]
    with use_kernels(kernels):
        output = synchronise_batch_norm(block)(images.requires_grad_())
        grad_images, *gradients = torch.autograd.grad(output, [images, *block.parameters()], incoming)
    return {
        "images": torch.stack([output.detach(), grad_images], 1),
        "gradients": gradients,
        "state": block.state_dict(),
    }


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save([step(*case, SHARES[rank]) for case in CASES], folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_match_one_process_on_the_joined_batch(tmp_path, request, monkeypatch):
    monkeypatch.syspath_prepend(request.config.rootpath)
    multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    for (method, _), first, second in zip(CASES, *ranks, strict=True):
        expected = step(method, "torch")
        torch.testing.assert_close(torch.cat([first["images"], second["images"]]), expected["images"])
        summed = [a + b for a, b in zip(first["gradients"], second["gradients"], strict=True)]
        torch.testing.assert_close(summed, expected["gradients"])
        torch.testing.assert_close([first["state"], second["state"]], [expected["state"]] * 2)
