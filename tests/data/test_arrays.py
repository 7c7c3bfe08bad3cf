import numpy as np
import pytest

from hypexp.config.data import DatasetSettings
from hypexp.config.ood import OodSettings
from hypexp.config.plain import from_plain
from hypexp.data.loading import placement
from hypexp.data.ood_sets import read_ood_path
from hypexp.data.readers import arrays
from hypexp.data.splits import load_splits
from tests.data.helpers import SIZE, contents, noise, refused

X, Y = noise("x", (9, SIZE, SIZE, 3)), np.array([2, 0, 1] * 3)


def keras(x=X, y=Y):
    return {"x_train": x[:6], "y_train": y[:6], "x_test": x[6:], "y_test": y[6:]}


@pytest.fixture
def load(tmp_path, data_dir):
    def load(content, **settings):
        path = tmp_path / "set.npz"
        path.write_bytes(content) if isinstance(content, bytes) else np.savez_compressed(path, **content)
        given = {"name": "arrays", "path": str(path), "size": SIZE, "workers": 0} | settings
        return load_splits(from_plain(DatasetSettings, given), data_dir, "cpu", overview=True)

    return load


def assert_holds_the_arrays(splits):
    for images, rows in ((splits.train, slice(6)), (splits.test, slice(6, None))):
        pixels, labels = contents(images)
        assert np.array_equal(pixels.permute(0, 2, 3, 1), X[rows]) and np.array_equal(labels, Y[rows])


SAME = {
    "keras": keras(),
    "a column of labels": keras(y=Y[:, None].astype(np.uint8)),
    "one-hot": keras(y=np.eye(3, dtype=np.float32)[Y]),
    "labels as floats": keras(y=Y * 5.0),
    "labels as names": keras(y=np.array([b"ant", b"bee", b"cat"])[Y]),
    "classes that are numbers": keras(y=Y + 1) | {"classes": [1, 2, 3]},
    "channels first": keras(X.transpose(0, 3, 1, 2)),
    "fractions": keras(X.astype(np.float32) / 255),
    "wide integers": keras(X.astype(np.int64)),
    "only the test named": {"X": X[:6], "y": Y[:6], "xtest": X[6:], "ytest": Y[6:]},
    "val for test": {"X_train": X[:6], "Y_train": Y[:6], "valX": X[6:], "valY": Y[6:], "X_test": X},
}


@pytest.mark.parametrize("name", SAME)
def test_ordinary_arrays_read_as_the_clean_ones(load, name):
    assert_holds_the_arrays(load(SAME[name]))


def test_medmnist_keeps_its_three_splits(load):
    splits = {"train": slice(4), "val": slice(4, 7), "test": slice(7, None)}
    content = {f"{split}_images": X[rows, ..., 0] for split, rows in splits.items()}
    found = load(content | {f"{split}_labels": Y[rows, None] for split, rows in splits.items()}, channels=1)
    assert (len(found.train), len(found.test)) == (4, 2)
    assert np.array_equal(contents(found.validation)[0][:, 0], X[4:7, ..., 0])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.float32])
def test_black_and_white_pixels_may_be_0_and_1(load, dtype):
    pixels, _ = contents(load(keras((X > 127).astype(dtype))).test)
    assert np.array_equal(pixels.permute(0, 2, 3, 1), 255 * (X[6:] > 127))


def test_a_split_is_not_seen_inside_another_word(load):
    assert load({"pixel_values": X, "labels": Y}, image="pixel_values").info.held_out


def test_keys_are_chosen_and_classes_named(load):
    content = {"arr_0": X, "arr_1": Y, "classes": ["dog", "cat", "ant"], "patient": np.arange(9) // 3}
    with refused("arr_0, arr_1", "dataset.image=KEY"):
        load(content)
    splits = load(content, image="arr_0", label="arr_1", group="patient")
    assert splits.info.classes == ("dog", "cat", "ant")
    held = contents(splits.test)[0].permute(0, 2, 3, 1)
    assert any(np.array_equal(held, X[start : start + 3]) for start in (0, 3, 6))


@pytest.mark.parametrize("x", [X, X / 255])
def test_a_large_array_is_mapped_and_streamed(load, monkeypatch, x):
    monkeypatch.setattr(arrays, "MAX_HELD_BYTES", 300)
    monkeypatch.setattr(placement, "MAX_RESIDENT_BYTES", 0)
    splits = load(keras(x))
    assert isinstance(splits.train.source.images, np.memmap)
    assert_holds_the_arrays(splits)
    assert load(keras(x)).info.fingerprint == splits.info.fingerprint != load(keras(x[::-1])).info.fingerprint


def test_an_ood_set_needs_no_labels(tmp_path, data_dir):
    np.savez(path := tmp_path / "far.npz", images=X)
    source = read_ood_path(path, from_plain(OodSettings, {"name": "folder", "path": str(path)}), data_dir)
    assert len(source.labels) == 9 and np.array_equal(source.picture(8), X[8])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (keras(y=Y.astype(object)), "Python objects"),
        (keras(y=np.ones((9, 14))), "not one-hot"),
        (keras(y=Y / 2), "y_test has no whole number for 1 image, at 2"),
        (keras(y=Y[:8]), "for 3 images"),
        (keras(y=np.array(["a", "b", ""] * 3)), "y_test has no value for 1 image, at 2"),
        (keras(X.reshape(9, -1)), "shape (3, 192)"),
        (keras(np.zeros((9, 8, 8, 8), np.uint8)), "shape (3, 8, 8, 8)"),
        (keras(X / 128 - 1), "not normalised"),
        (keras(X / 250), "Clip it to 1"),
        (keras(y=Y + 1) | {"classes": ["a", "b", "c"]}, "do not fit its labels"),
        (b"not a zip", "numpy.savez"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(load, content, cause):
    with refused("set.npz", cause):
        load(content)
