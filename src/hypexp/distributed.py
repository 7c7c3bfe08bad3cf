"""The ranks of a data-parallel job. Alone, every function here is a no-op and torch is not imported."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar, cast

from hypexp.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

T = TypeVar("T")

# The first rank may index ImageNet or run AutoAttack while the others wait for it.
_TIMEOUT = timedelta(days=7)
# Barriers between jobs have a group of their own, so that they never pair with a training step's collectives.
_control: ProcessGroup | None = None


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main() -> bool:
    return rank() == 0


def init_groups() -> None:
    """Create the process groups, once for all of a sweep's jobs."""
    global _control
    _adopt_submitit_tasks()
    if world_size() == 1 or _control is not None:
        return
    import torch
    import torch.distributed as dist

    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    _control = cast("dist.ProcessGroup", dist.new_group(backend="gloo", timeout=_TIMEOUT))


def destroy_groups() -> None:
    global _control
    if _control is not None:
        import torch.distributed as dist

        dist.destroy_process_group()
        _control = None


def broadcast(value: T) -> T:
    """Return the first rank's value, on every rank."""
    if _control is None:
        return value
    import torch.distributed as dist

    box = [value]
    dist.broadcast_object_list(box, src=0, group=_control)
    return box[0]


def barrier(timeout: timedelta = _TIMEOUT) -> bool:
    """Wait for the other ranks, and tell whether they all came."""
    if _control is None:
        return True
    import torch
    import torch.distributed as dist

    try:
        return dist.all_reduce(torch.zeros(1), group=_control, async_op=True).wait(timeout)
    except RuntimeError:
        return False


@contextmanager
def synchronised() -> Iterator[None]:
    """Leave the block together, however long a rank takes. A UserError on one rank is raised on all."""
    refusal = None
    try:
        yield
    except UserError as error:
        if _control is None:
            raise
        refusal = str(error)
    if _control is not None:
        import torch.distributed as dist

        refusals = [refusal] * world_size()
        dist.all_gather_object(refusals, refusal, group=_control)
        for message in filter(None, refusals):
            raise UserError(message)


def reduce(values: Tensor, operation: str = "SUM") -> Tensor:
    """Return every rank's values combined, on the host."""
    values = values.to("cpu", copy=True)
    if world_size() > 1:
        import torch.distributed as dist

        dist.all_reduce(values, getattr(dist.ReduceOp, operation))
    return values


def _adopt_submitit_tasks() -> None:
    """Inside a submitit job of several tasks, set the variables that torchrun would."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return
    import submitit

    if submitit.JobEnvironment().num_tasks > 1:
        tasks = submitit.helpers.TorchDistributedEnvironment()
        for name in ("master_addr", "master_port", "rank", "world_size", "local_rank", "local_world_size"):
            os.environ.setdefault(name.upper(), str(getattr(tasks, name)))
