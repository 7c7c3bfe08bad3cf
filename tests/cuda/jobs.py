"""The words of small jobs, for every model that hypexp offers."""

from pathlib import Path

from hypexp.jobs.choices import choices_of

# The files in conf/model/, and the registered heads and networks that have a recipe.
MODELS = choices_of("model", "train")
TREE = Path(__file__).parents[1] / "runs" / "saved" / "second_release" / "digits_tree.csv"
TAXONOMY = ("taxonomy=file", f"taxonomy.path={TREE}")
SMALL_JOB = ("device=cuda", "dataset.limit=20", "batch_size=10", "epochs=1", "report=false")
# One width in every stage, so that a real GPU compiles few kernels.
NARROW = "model.widths=[4,4,4]"


def small_model(model):
    words = (f"model={model}", *TAXONOMY)
    if model.endswith(("resnet", "twin")):
        return (*words, NARROW, "model.depth=8")
    return (*words, NARROW) if model.endswith("airbench") else words
