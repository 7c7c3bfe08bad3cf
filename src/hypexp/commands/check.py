"""`hypexp check`."""

import json
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from hypexp.check.gpu import gpu_fault
from hypexp.check.operations import OPERATIONS, PASSES, measure_operation
from hypexp.check.steps import GRAPH_TOLERANCE, graph_error, measure_network, step_seconds
from hypexp.config.check import CheckConfig
from hypexp.console import log, print_table, progress_bar
from hypexp.errors import UserError
from hypexp.files import write_text
from hypexp.models.verify import Disagreement, Pass
from hypexp.runs.job import Job

FILE = "check.json"
HEADINGS = {"training": "train", "evaluation": "eval", "attack": "attack"}


class CheckReport:
    """Collects the content of check.json. A step that fails is noted, and the others go on."""

    def __init__(self, machine: dict[str, Any]) -> None:
        self.content: dict[str, Any] = {"machine": machine, "failures": [], "errors": []}
        self.failures: list[dict[str, str]] = self.content["failures"]

    def fail(self, part: str, cause: str, **details: str) -> None:
        self.failures.append({"part": part, "cause": cause, **details})

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            self.fail(part, cause, traceback=traceback.format_exc())


def run(config: CheckConfig, job: Job) -> None:
    outcome = CheckReport(_machine(job))
    _check_operations(config, job.device, outcome)
    if not outcome.failures:
        _time_steps(config, job.device, outcome)
    path = job.folder / FILE
    # An error can be NaN, which JSON does not have.
    content = json.loads(json.dumps(outcome.content), parse_constant=str)
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
    if outcome.failures:
        first, *others = outcome.failures
        remedy = "cuda_graph=false" if first["part"] == "CUDA graph" else "kernels=torch"
        more = f" ({len(others)} more failed.)" if others else ""
        raise UserError(
            f"{first['part']}: {first['cause']}{more}\n"
            f"Run your jobs with {remedy}, and attach {path} to a bug report."
        )
    if fault := gpu_fault():
        log(f"\nThe CPU's kernels are right, but PyTorch cannot use this machine's GPU. {fault}")
        log(f"The figures are in {path}")
    else:
        log(f"\nAll is right. The figures are in {path}")


def _machine(job: Job) -> dict[str, Any]:
    recorded = ("device", "hardware", "vectors", "threads", "kernels", "tf32", "versions")
    facts = {key: job.record[key] for key in recorded}
    facts |= {"system": platform.platform()}
    if job.device.type == "cuda":
        capability = ".".join(map(str, torch.cuda.get_device_capability(job.device)))
        facts |= {
            "capability": capability,
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
        }
    log(", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    log(", ".join(f"{key} {value}" for key, value in facts.items() if key != "versions"))
    return facts


def _check_operations(config: CheckConfig, device: torch.device, outcome: CheckReport) -> None:
    rows: dict[str, Callable[[Pass, torch.device], list[Disagreement]]] = {
        name: partial(measure_operation, name) for name in OPERATIONS
    }
    network = f"ResNet-{config.depth}"
    rows[network] = partial(measure_network, config)
    # The network repeats the layers above at the timed widths. One pass of it is worth the compiling.
    cases = [(name, path) for name in rows for path in (PASSES[:1] if name == network else PASSES)]
    cells = {}
    with progress_bar() as bar:
        for name, path in bar.track(cases, description="Checking"):
            part = f"{name}, {path.purpose} in {path.precision}"
            cells[name, path] = "failed"
            with outcome.attempt(part):
                cells[name, path] = _judge(rows[name](path, device), name, part, outcome)
    log("\nThe largest relative error of any output or gradient, against the reference in float64:")
    headings = [f"{HEADINGS[path.purpose]}\n{path.precision}" for path in PASSES]
    print_table("", ["", *headings], [[name, *(cells.get((name, p), "") for p in PASSES)] for name in rows])


def _judge(findings: list[Disagreement], name: str, part: str, outcome: CheckReport) -> str:
    """Note the findings, and return their cell of the table."""
    outcome.content["errors"] += [
        {"layer": name, **path._asdict(), "quantity": quantity, **deviation._asdict()}
        for path, _, quantity, deviation in findings
    ]
    _, _, quantity, worst = max(findings, key=lambda finding: finding.deviation.excess)
    if worst.excess <= 1:
        return f"{max(finding.deviation.error for finding in findings):.0e}"
    outcome.fail(part, f"the {quantity} is off by {worst.error:.1e}, where {worst.allowed:.1e} is allowed.")
    return f"WRONG {worst.error:.0e}"


def _time_steps(config: CheckConfig, device: torch.device, outcome: CheckReport) -> None:
    log(f"A training step of ResNet-{config.depth} on {config.batch_size} images of {config.size} pixels:")
    with outcome.attempt("Training step"):
        _time_step(config, device, outcome, graph=False)
    if device.type != "cuda" or outcome.failures:
        return
    with outcome.attempt("CUDA graph"):
        outcome.content["graph_error"] = error = graph_error(config, device)
        if not error <= GRAPH_TOLERANCE:
            raise UserError(f"replayed steps move the weights differently from eager ones, by {error:.1e}.")
        _time_step(config, device, outcome, graph=True)


def _time_step(config: CheckConfig, device: torch.device, outcome: CheckReport, graph: bool) -> None:
    ours, twin = step_seconds(config, device, graph)
    key = "graphed_step_seconds" if graph else "step_seconds"
    outcome.content[key] = {"poincare_resnet": ours, "euclidean_twin": twin}
    how = " from a CUDA graph" if graph else ""
    log(f"  {1000 * ours:.1f} ms{how}, {ours / twin:.2f} times its Euclidean twin's {1000 * twin:.1f} ms")
