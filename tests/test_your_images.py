"""The manual's way from a folder of images to ONNX Runtime, on made-up images."""

import shlex
import sys

import pandas as pd
import pytest
from PIL import Image

from tests.cli import PLAIN, run_cli, run_process
from tests.data.helpers import noise
from tests.registry.manual import blocks

PAGE = "your-images.md"
COLOURS = {"cat": (127, 0, 0), "dog": (0, 127, 0), "été": (0, 0, 127)}
CHEAPER = {
    "train": ["dataset.size=8", "dataset.crop_fraction=0.8", "report=false"],
    "compare": [
        "dataset.size=8",
        "epochs=1",
        "trials=1",
        "seeds=2",
        "folds=2",
        "backbone=resnet8",
        "models=[euclidean,clipped_hnn]",
        "report=false",
    ],
}


def make_photos(folder, classes, count):
    folder.mkdir()
    rows = [(f"{number:04}.jpg", classes[number % len(classes)]) for number in range(count)]
    for file, label in rows:
        pixels = noise(f"{folder.name}/{file}", (20, 27, 3)) // 2 + COLOURS[label]
        Image.fromarray(pixels.astype("uint8")).save(folder / file)
    return pd.DataFrame(rows, columns=["file", "label"])


@pytest.mark.slow
def test_onnx_runtime_ends_with_the_predictions_of_hypexp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, classes in (("photos", ["cat", "dog"]), ("more_photos", [*COLOURS])):
        make_photos(tmp_path / name, classes, 30).to_csv(f"{name}/labels.csv", sep=";", index=False)
    make_photos(tmp_path / "new_photos", [*COLOURS], 6)
    for line in "".join(blocks("sh", PAGE)).splitlines():
        command, *words = shlex.split(line)[1:]
        result = run_cli(command, *words, *CHEAPER.get(command, ()), *PLAIN)
        assert result.code == 0, result.out

    without_torch = "import sys; sys.modules['torch'] = sys.modules['hypexp'] = None\n"
    result = run_process(sys.executable, "-c", without_torch + blocks("python", PAGE)[0], cwd=tmp_path)
    assert result.code == 0, result.out
    files, classes, probabilities = zip(*map(str.split, result.out.splitlines()), strict=True)
    predicted = pd.read_csv("outputs/predicted/predictions.csv")
    assert ([*files], [*classes]) == (predicted["file"].tolist(), predicted["class"].tolist())
    assert len(set(classes)) > 1
    assert [*map(float, probabilities)] == pytest.approx(predicted["probability"].tolist(), abs=1e-4)
