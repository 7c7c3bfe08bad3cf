"""A training step never waits for the GPU, whichever model and other components it runs."""

import pytest

import hypexp
from hypexp import registry
from hypexp.jobs.choices import choices_of
from hypexp.training import loop
from hypexp.training.step import Step
from tests.cli import PLAIN
from tests.cuda.gpu import a_gpu, no_waiting
from tests.cuda.jobs import MODELS, NARROW, SMALL_JOB, TAXONOMY, small_model

AUGMENTATIONS = [name for name, each in registry.components("augmentation").items() if each.takes("pixels")]
OPTIONS = {
    "optimizer": ["sgd", "adamw", "muon"],
    "precision": ["bfloat16", "float16"],
    "model.head": list(registry.components("head")),
    "dataset.augment": AUGMENTATIONS,
    "adversarial": choices_of("adversarial", "train"),
    "accumulate": [2],
    "balance": ["weights"],
    "max_grad_norm": [0.1],
    "model.learn_c": [True],
    "model.norm_penalty": [0.1],
}


class StepsTaken(Exception):
    """Ends the job, since a simulated GPU that skips the kernels has computed rubbish."""


@pytest.fixture
def take_steps(tmp_path, monkeypatch):
    """Return a function that starts a job on the GPU, and fails if one of its two steps waits."""
    step = Step.__call__

    def watched(self, batch, *rest):
        assert batch.images.is_cuda
        with no_waiting():
            step(self, batch, *rest)
        if self.optimizer.steps_done.item() == 2:
            raise StepsTaken

    def run(*words):
        with a_gpu(run_kernels=False), pytest.raises(StepsTaken):
            hypexp.run("train", *words, *SMALL_JOB, *PLAIN, "cuda_graph=false", f"hydra.run.dir={tmp_path}")

    monkeypatch.setattr(Step, "__call__", watched)
    monkeypatch.setattr(loop, "verify_on_first_batch", lambda *_: None)
    return run


@pytest.mark.parametrize("model", MODELS)
def test_every_model(model, take_steps):
    take_steps(*small_model(model))


def test_the_fast_recipe(take_steps):
    take_steps("recipe=fast", NARROW)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_every_model_on_the_plain_backend_with_the_fast_recipe(model, take_steps):
    take_steps(*small_model(model), "kernels=torch", "recipe=fast")


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["midpoint", "frechet"])
def test_the_papers_norms(norm, take_steps):
    take_steps(*small_model("poincare_resnet"), f"model.norm={norm}", "model.learn_c=true")


@pytest.mark.slow
@pytest.mark.parametrize("word", [f"{key}={value}" for key, values in OPTIONS.items() for value in values])
def test_every_option(word, take_steps):
    take_steps(word, *TAXONOMY)


@pytest.mark.slow
@pytest.mark.parametrize("loss", choices_of("loss", "train"))
def test_every_loss(loss, take_steps):
    take_steps("model=ideal_prototypes", f"loss={loss}", *TAXONOMY)


def test_a_step_that_waits_would_be_noticed(take_steps, monkeypatch):
    monkeypatch.setattr("hypexp.training.step._classes", lambda labels: labels[labels >= 0])
    with pytest.raises(RuntimeError, match="synchronizing"):
        take_steps("model=euclidean")
