"""The jobs that find a norm's statistics and take their share of the gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import FRECHET_STEPS, tangent_unit, total_over_ranks
from hypexp.kernels.poincare.cpu import batch_norm, statistics, tangent_norm
from hypexp.kernels.poincare.cpu.layout import MemoryLayout
from hypexp.kernels.poincare.frechet import solve_hessian
from hypexp.kernels.simd.launch import Bound, Buffer, Pipeline, bind
from hypexp.kernels.simd.tiles import gather_totals

# The sums of the last job, over this rank's batch and then over all ranks'.
TOTAL = Buffer("total", torch.float64)


def _serial(*kernels: Bound) -> Pipeline:
    return Pipeline(kernels, torch.float64)


class _Norm:
    """What a norm's jobs share. The `frame` is what the kernels over pixels need of the statistics."""

    def __init__(self, layout: MemoryLayout) -> None:
        self.layout, self.plan, self.options = layout, layout.plan, layout.options
        self.points = {"tiles": self.plan.tiles, "record": layout.record, "ball": layout.ball}
        self.from_batch, self.frechet = self.options.from_batch, self.options.statistics == "frechet"
        start, channels = self.plan.buffer("frame"), self.plan.channels
        if self.options.tangent_norm:
            unit = tangent_unit(channels)
            self.frame = bind(tangent_norm.TangentFrame, start=start, channels=channels, unit=unit)
            self._state = {"frame": self.frame}
        else:
            self.frame = bind(statistics.Frame, start=start, channels=channels)
            moments = bind(
                statistics.Moments,
                start=Buffer("moments", torch.float64),
                channels=channels,
                frame=self.frame,
                ball=layout.ball,
            )
            self._state = {"moments": moments}

    def _bind(self, kernel: Callable[..., None], *names: str, **arguments: object) -> Bound:
        """Return one of the small kernels, on the norm's state and the buffers of these `names`."""
        buffers = {name: TOTAL if name == "total" else self.plan.buffer(name) for name in names}
        return bind(kernel, **self._state, **buffers, **arguments)

    def _new_total(self) -> Tensor:
        return torch.zeros(2 * self.plan.channels + 2, dtype=torch.float64, device="cpu")


class NormForward(_Norm):
    """The norm's forward jobs. `source` fills the record, and `pending` is left to run with the output."""

    def __init__(self, layout: MemoryLayout, source: list[Bound]) -> None:
        super().__init__(layout)
        self.pending = [] if self.from_batch else source
        # Each round is some jobs, whose total is then summed over the ranks.
        self.rounds: list[list[Pipeline]] = []
        tangent = self.options.tangent_norm
        if not self.from_batch:
            given = tangent_norm.given_moments if tangent else statistics.given_mean
            found = self._bind(given, "mean", "variance", "statistics")
        elif tangent:
            found = self._add_tangent_rounds(source)
        else:
            found = self._add_poincare_rounds(source)
        set_frame = tangent_norm.set_tangent_frame if tangent else statistics.set_frame
        frame = self._bind(set_frame, "statistics", "gamma", "bias", eps=float(self.options.eps))
        self.finish = _serial(found, frame)

    def _add_tangent_rounds(self, source: list[Bound]) -> Bound:
        """Lay out the jobs that sum the batch, and return the kernel that then finds the statistics."""
        totals = self.plan.totals(self.layout.sums, 2 * self.plan.channels + 1, exact=True)
        sums = self.plan.job(*source, bind(tangent_norm.sum_tangents, **self.points, totals=totals))
        self.rounds.append([sums, _serial(bind(gather_totals, totals=totals, into=TOTAL))])
        return self._bind(tangent_norm.batch_moments, "total", "statistics")

    def _add_poincare_rounds(self, source: list[Bound]) -> Bound:
        """Lay out the jobs that find the mean, and return the kernel that then finds the statistics."""
        plan = self.plan
        totals = plan.totals(self.layout.sums, plan.channels + 2)
        gather = _serial(bind(gather_totals, totals=totals, into=TOTAL))
        points = plan.job(*source, bind(batch_norm.sum_points, **self.points, totals=totals))
        distances = plan.job(bind(batch_norm.sum_distances, **self.points, frame=self.frame, totals=totals))
        self.rounds += [
            [points, gather],
            [_serial(self._bind(statistics.midpoint, "total")), distances, gather],
        ]
        if self.frechet:
            step = _serial(self._bind(statistics.frechet_step, "total"))
            self.rounds += [[step, distances, gather]] * FRECHET_STEPS[plan.dtype]
        return self._bind(statistics.batch_statistics, "total", "statistics")

    def __call__(self, buffers: dict[str, Tensor]) -> None:
        if self.from_batch:
            buffers["total"] = self._new_total()
        for jobs in self.rounds:
            for job in jobs:
                job(buffers)
            total_over_ranks(buffers["total"], self.options)
        self.finish(buffers)


class NormBackward(_Norm):
    """The norm's backward jobs.

    `output_backward` adds to the `totals` and writes the `incoming` gradient. Then come `total`, `respond`,
    and last the kernel `to_points`.
    """

    def __init__(self, layout: MemoryLayout, for_parameters: bool) -> None:
        super().__init__(layout)
        plan, self.for_parameters, tangent = self.plan, for_parameters, self.options.tangent_norm
        self.totals = None
        if self.from_batch or for_parameters:
            self.totals = plan.totals(layout.sums, 2 * plan.channels + 2)
            finish = [self._parameters_kernel()] if for_parameters else []
            self.gather = _serial(bind(gather_totals, totals=self.totals, into=TOTAL), *finish)
        response: Bound | Buffer | None = None
        if self.from_batch:
            response = start = plan.buffer("response")
            if not tangent:
                response = bind(
                    statistics.Response, start=start, channels=plan.channels, frechet=self.frechet
                )
            respond = tangent_norm.moments_response if tangent else statistics.batch_response
            self.response = _serial(self._bind(respond, "total", response=response))
        rereads = tangent and layout.operands.shortcut is None
        self.keeps_incoming = self.from_batch and not rereads
        self.incoming = (
            plan.tiled_planes("incoming", plan.channels) if self.keeps_incoming else layout.gradients
        )
        shared = {**self.points, "frame": self.frame, "response": response, "gradients": layout.gradients}
        if tangent:
            incoming = plan.feature_map("grad_output", layout.output_dtype) if rereads else self.incoming
            relu = rereads and bool(self.options.relu)
            self.to_points = bind(tangent_norm.standardising_backward, **shared, incoming=incoming, relu=relu)
        else:
            self.to_points = bind(batch_norm.centring_backward, **shared, incoming=self.incoming)

    def _parameters_kernel(self) -> Bound:
        if self.options.tangent_norm:
            return self._bind(tangent_norm.affine_gradients, "total", "grad_gamma", "grad_bias")
        names = ("total", "gamma", "bias", "grad_gamma", "grad_bias", "grad_centre")
        return self._bind(statistics.norm_gradients, *names)

    def total(self, buffers: dict[str, Tensor]) -> None:
        """Gather this rank's sums, and finish the parameters' gradients from them."""
        buffers["total"] = self._new_total()
        if self.for_parameters:
            buffers["grad_gamma"] = torch.empty_like(buffers["gamma"])
            buffers["grad_bias"] = torch.empty_like(buffers["bias"])
            if not self.options.tangent_norm:
                buffers["grad_centre"] = torch.empty_like(buffers["bias"])
        self.gather(buffers)

    def respond(self, buffers: dict[str, Tensor]) -> None:
        """Find what the batch's statistics add to the gradient."""
        channels, total = self.plan.channels, total_over_ranks(buffers["total"], self.options)
        buffers["response"] = buffers["bias"].new_empty(2 * channels)
        self.response(buffers)
        if self.frechet:
            # From the condition that defines the mean, Σ Y·δ/sinh δ = 0, and not the steps to it.
            rows = buffers["hessian_rows"]
            radial = total_over_ranks(torch.bmm(rows, rows.mT).sum(0, dtype=torch.float64), self.options)
            buffers["response"][:channels] = solve_hessian(total[-1], radial, total[:channels])
