"""The jobs that find a norm's statistics and take their share of the gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import FRECHET_STEPS, total_over_ranks
from hypexp.kernels.poincare.cpu import batch_norm, statistics
from hypexp.kernels.poincare.cpu.layout import MemoryLayout
from hypexp.kernels.poincare.frechet import solve_hessian
from hypexp.kernels.simd.launch import Bound, Buffer, Pipeline, bind
from hypexp.kernels.simd.tiles import gather_totals

# The sums of the last job, over this rank's batch and then over all ranks'.
TOTAL = Buffer("total", torch.float64)


def _serial(*kernels: Bound) -> Pipeline:
    return Pipeline(kernels, torch.float64)


class _Norm:
    def __init__(self, layout: MemoryLayout) -> None:
        self.layout, self.plan, self.options = layout, layout.plan, layout.options
        self.frame = bind(statistics.Frame, start=self.plan.buffer("frame"), channels=self.plan.channels)
        self.moments = bind(
            statistics.Moments,
            start=Buffer("moments", torch.float64),
            channels=self.plan.channels,
            frame=self.frame,
            ball=layout.ball,
        )
        self.points = {"tiles": self.plan.tiles, "record": layout.record, "ball": layout.ball}
        self.from_batch = self.options.statistics != "given"
        self.frechet = self.options.statistics == "frechet"

    def _bind(self, kernel: Callable[..., None], *names: str, **arguments: object) -> Bound:
        """Return a kernel of `statistics`, on the buffers of these `names`."""
        buffers = {name: TOTAL if name == "total" else self.plan.buffer(name) for name in names}
        return bind(kernel, moments=self.moments, **buffers, **arguments)


class NormForward(_Norm):
    """The norm's forward jobs. `source` fills the record, and `pending` is left to run with the output."""

    def __init__(self, layout: MemoryLayout, source: list[Bound]) -> None:
        super().__init__(layout)
        plan, self.pending = self.plan, [] if self.from_batch else source
        frame = self._bind(statistics.set_frame, "statistics", "gamma", "bias", eps=float(self.options.eps))
        if not self.from_batch:
            self.finish = _serial(self._bind(statistics.given_mean, "mean", "variance", "statistics"), frame)
            return
        totals = plan.totals(layout.sums, plan.channels + 2)
        self.sum_points = plan.job(*source, bind(batch_norm.sum_points, **self.points, totals=totals))
        self.sum_distances = plan.job(
            bind(batch_norm.sum_distances, **self.points, frame=self.frame, totals=totals)
        )
        self.gather = _serial(bind(gather_totals, totals=totals, into=TOTAL))
        self.midpoint = _serial(self._bind(statistics.midpoint, "total"))
        self.steps = [_serial(self._bind(statistics.frechet_step, "total"))] if self.frechet else []
        self.finish = _serial(self._bind(statistics.batch_statistics, "total", "statistics"), frame)

    def __call__(self, buffers: dict[str, Tensor]) -> None:
        if self.from_batch:
            buffers["total"] = buffers["moments"].new_empty(self.plan.channels + 2)
            self._total(self.sum_points, buffers)
            for improve in [self.midpoint, *self.steps * FRECHET_STEPS[self.plan.dtype]]:
                improve(buffers)
                self._total(self.sum_distances, buffers)
        self.finish(buffers)

    def _total(self, job: Pipeline, buffers: dict[str, Tensor]) -> None:
        job(buffers)
        self.gather(buffers)
        total_over_ranks(buffers["total"], self.options)


class NormBackward(_Norm):
    """The norm's backward jobs. `centring` follows the kernel that adds to the `totals`, and `respond`."""

    def __init__(self, layout: MemoryLayout, for_parameters: bool) -> None:
        super().__init__(layout)
        plan, self.for_parameters, response = self.plan, for_parameters, None
        self.totals = (
            plan.totals(layout.sums, 2 * plan.channels + 2) if self.from_batch or for_parameters else None
        )
        if self.totals is not None:
            gather = bind(gather_totals, totals=self.totals, into=TOTAL)
            names = ("total", "gamma", "bias", "grad_gamma", "grad_bias", "grad_centre")
            finish = [self._bind(statistics.norm_gradients, *names)] if for_parameters else []
            self.gather = _serial(gather, *finish)
        if self.from_batch:
            start = plan.buffer("response")
            response = bind(statistics.Response, start=start, channels=plan.channels, frechet=self.frechet)
            self.response = _serial(self._bind(statistics.batch_response, "total", response=response))
        self.centring = bind(
            batch_norm.centring_backward,
            **self.points,
            frame=self.frame,
            response=response,
            gradients=layout.gradients,
        )

    def total(self, buffers: dict[str, Tensor]) -> None:
        """Gather this rank's sums, and finish the parameters' gradients from them."""
        buffers["total"] = buffers["moments"].new_empty(2 * self.plan.channels + 2)
        if self.for_parameters:
            for name, like in (("grad_gamma", "gamma"), ("grad_bias", "bias"), ("grad_centre", "bias")):
                buffers[name] = torch.empty_like(buffers[like])
        self.gather(buffers)

    def respond(self, buffers: dict[str, Tensor]) -> None:
        channels, total = self.plan.channels, total_over_ranks(buffers["total"], self.options)
        buffers["response"] = buffers["bias"].new_empty(channels + 1)
        self.response(buffers)
        if self.frechet:
            # From the condition that defines the mean, Σ Y·δ/sinh δ = 0, and not the steps to it.
            rows = buffers["hessian_rows"]
            radial = total_over_ranks(torch.bmm(rows, rows.mT).sum(0, dtype=torch.float64), self.options)
            buffers["response"][:channels] = solve_hessian(total[-1], radial, total[:channels])
