import csv
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import logsumexp, softmax

import hypexp
from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli
from tests.data.helpers import encode, make_classes, noise, write

CLASSES = ("0007", "=cat", "été")
NAMES = ["0007", "=1+1.png", "a/b/deep.jpg", "z.png"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    make_classes(folder / "set", CLASSES, count=6)
    words = ["dataset=folder", f"dataset.path={folder / 'set'}", "dataset.size=8", "dataset.val_fraction=0.4"]
    assert run_cli("train", *words, *TINY, folder=folder / "run").code == 0
    shutil.rmtree(folder / "set")  # Predicting needs none of the run's data.
    return with_temperature(folder / "run", 2.0, "none")


@pytest.fixture
def images(tmp_path):
    for name in NAMES:
        write(tmp_path / "new" / name, encode(noise(name, (9, 12, 3))))
    return tmp_path / "new"


def with_temperature(folder, value, bound):
    content = torch.load(folder / "checkpoint.pt")
    assert (
        "calibration/temperature" in RunFolder(folder).results.keys() & content["progress"]["results"].keys()
    )
    content["progress"]["results"] |= {"calibration/temperature": value, "calibration/bound": bound}
    torch.save(content, folder / "checkpoint.pt")
    return folder


def predict(run, images, folder, *words):
    result = run_cli("predict", f"run={run}", f"images={images}", "dataset.workers=0", *words, folder=folder)
    return result, rows_of(folder / "predictions.csv") if result.code == 0 else None


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [*csv.DictReader(file)]


@torch.no_grad()
def outputs_of(run, files, batch_size=None):
    """A matrix product rounds differently at each batch size, so a close comparison needs the job's own."""
    model = hypexp.load(run)
    pixels = torch.stack([model.preprocess(Image.open(file)) for file in files])
    features = [model.features(batch) for batch in pixels.split(batch_size or len(files))]
    logits = torch.cat([model.classify(each) for each in features])
    return logits.double().numpy(), model.head.embedding(torch.cat(features)).numpy()


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_a_folder_gets_calibrated_predictions_and_embeddings(run, images, tmp_path):
    result, rows = predict(run, images, tmp_path / "out", "batch_size=3", "top=9", "score=energy")
    logits, embeddings = outputs_of(run, [images / name for name in NAMES], batch_size=3)
    assert "calibrated with the run's temperature, 2" in result.out
    assert [row["file"] for row in rows] == ["'0007", "'=1+1.png", *NAMES[2:]]
    for place, suffix in enumerate(["", "_2", "_3"]):
        ranked = np.argsort(-logits)[:, place]
        assert [row[f"class{suffix}"] for row in rows] == [("'0007", "'=cat", "été")[each] for each in ranked]
        expected = softmax(logits / 2, axis=1)[range(4), ranked]
        np.testing.assert_allclose(column(rows, f"probability{suffix}"), expected, atol=1e-6)
    np.testing.assert_allclose(
        column(rows, "ood/energy"), logsumexp(logits, axis=1) - logits.mean(1), atol=1e-5
    )
    with np.load(tmp_path / "out" / "embeddings.npz") as arrays:
        assert (arrays["files"].tolist(), arrays["c"]) == (NAMES, 1)
        np.testing.assert_allclose(arrays["embeddings"], embeddings, atol=1e-6)


def test_a_broken_image_is_listed_and_costs_no_other(run, images, tmp_path):
    write(images / "a" / "cut.png", encode(noise("cut"))[:80])
    write(images / "a" / "empty.png", b"")
    write(images / "notes.txt", b"no image")
    (images / "link.png").symlink_to("gone.png")
    (images / "a" / "loop").symlink_to(images)
    result, rows = predict(run, images, tmp_path / "out", "batch_size=2", "gradcam=true", "score=max_logit")
    logits, _ = outputs_of(run, [images / name for name in NAMES])
    np.testing.assert_allclose(column(rows, "ood/max_logit"), logits.max(1) - logits.mean(1), atol=1e-5)
    listed = rows_of(tmp_path / "out" / "unreadable.csv")
    assert [row["file"] for row in listed] == ["a/cut.png", "a/empty.png", "link.png"]
    assert "truncated" in listed[0]["cause"]
    assert "3 of 7 images" in result.out and "notes.txt" in result.out
    assert result.results == {"predict/count": 4, "predict/unreadable": 3}
    assert {Image.open(tmp_path / "out" / row["gradcam"]).size for row in rows} == {(448, 224)}
    assert len([*(tmp_path / "out" / "gradcam").iterdir()]) == 4


def test_a_table_needs_no_labels_and_keeps_its_order(run, images, tmp_path):
    write(tmp_path / "test.csv", b"size;shot\n1;z\n2;gone\n3;0007\n")
    words = ["dataset.image=shot", f"dataset.root={images}", "score=energy"]
    _, rows = predict(run, tmp_path / "test.csv", tmp_path / "out", *words)
    logits, _ = outputs_of(run, [images / "z.png", images / "0007"])
    assert [row["file"] for row in rows] == ["z.png", "'0007"]
    np.testing.assert_allclose(
        column(rows, "ood/energy"), logsumexp(logits, axis=1) - logits.mean(1), atol=1e-5
    )
    assert [row["file"] for row in rows_of(tmp_path / "out" / "unreadable.csv")] == ["gone"]


@pytest.mark.slow
def test_a_repeated_sweep_notices_that_an_image_changed(run, images, tmp_path):
    words = ["predict", "-m", f"run={run}", f"images={images}"]
    assert run_cli(*words, folder=tmp_path / "sweep").code == 0
    write(images / "z.png", encode(noise("another")))
    assert "The data changed: the images" in run_cli(*words, folder=tmp_path / "sweep").out


def test_one_file_and_a_temperature_that_is_no_fit(run, images, tmp_path):
    copy = with_temperature(shutil.copytree(run, tmp_path / "copy"), math.exp(-7), "lower")
    result, (row,) = predict(copy, images / "z.png", tmp_path / "out")
    assert "not calibrated" in result.out
    assert row["file"] == "z.png"
    assert float(row["probability"]) == pytest.approx(softmax(outputs_of(run, [images / "z.png"])[0]).max())


@pytest.mark.parametrize(
    ("path", "word", "phrase"),
    [
        ("nowhere", "top=1", "nothing at"),
        ("empty", "top=1", "no images in"),
        ("broken.png", "top=1", "No image could be read"),
        ("new", "score=nearest", "energy"),
        ("new", "dataset.image=id", "not a table"),
    ],
)
def test_a_mistake_leaves_nothing(path, word, phrase, run, images, tmp_path):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "broken.png", b"no image")
    predict(run, tmp_path / path, tmp_path / "out", word)[0].assert_refused(phrase)
    assert not (tmp_path / "out").exists()


def test_an_unfinished_run_is_put_to_use_only_on_request(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "image.png")
    run = Path(__file__).parents[1] / "runs" / "saved" / "format1" / "interrupted"
    words = ("predict", f"run={run}", f"images={tmp_path / 'image.png'}")
    run_cli(*words, folder=tmp_path / "a").assert_refused("after epoch 1 of 2", "allow_unfinished=true")
    assert run_cli(*words, "allow_unfinished=true", folder=tmp_path / "b").results["predict/count"] == 1
