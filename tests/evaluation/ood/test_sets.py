from dataclasses import replace

import numpy as np
import pytest

from hypexp.config.ood import OodSettings
from hypexp.data.datasets import download
from hypexp.data.interface import DataInfo
from hypexp.data.loading.streaming import StreamedImages
from hypexp.errors import UserError
from hypexp.evaluation.ood.protocol import compare_apart, compare_mixed
from hypexp.evaluation.ood.sets import OodSets, name_folders
from tests.data.helpers import make_classes, refused
from tests.evaluation.attacks import toys

INFO = DataInfo("cifar10", tuple("0123456789"), 1, 8, (0.3,), (0.4,))


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["/a/cats/", "/a/été [1]/x/.."], ["cats", "été [1]"]),
        (["/a/images", "/b/images", "/c/b/images"], ["a-images", "b-images", "b-images-2"]),
        (["/a/mean", "/a/svhn", "/a/in_distribution"], ["a-mean", "a-svhn", "a-in_distribution"]),
        (["/a/mean", "/b/a-mean"], ["a-mean-2", "a-mean"]),
        (["/a/two\nlines"], ["two_lines"]),
    ],
)
def test_every_folder_gets_a_name_of_its_own(folders, names):
    assert list(name_folders(folders, ["svhn"])) == names


@pytest.mark.parametrize(
    ("sets", "phrases"),
    [
        (["svhn", "uniform", "cifar100"], ["sets: svhn, cifar100.", "ood.sets=[uniform]"]),
        (["svhn"], ["sets: svhn.", "no download: gaussian"]),
    ],
)
def test_every_missing_set_is_named(sets, phrases, tmp_path, monkeypatch):
    def offline(*_):
        raise UserError("The download failed.")

    monkeypatch.setattr(download, "_save", offline)
    with refused("OOD set svhn: The download failed.", *phrases):
        OodSets(OodSettings("default", sets), INFO, tmp_path, 0).check()


@pytest.mark.parametrize("compare", [compare_apart, compare_mixed])
def test_a_streamed_set_scores_as_a_resident_one(compare, tmp_path):
    settings = OodSettings("folder", path=make_classes(tmp_path / "pets", count=20))
    resident, streamed = (
        OodSets(settings, info, tmp_path / "data", 0, workers=2).load("pets", "cpu")
        for info in (INFO, replace(INFO, name="imagenet"))
    )
    assert isinstance(streamed, StreamedImages) and not isinstance(resident, StreamedImages)
    scorer, sets = toys.scorer(toys.trained(), 16), [("resident", resident), ("streamed", streamed)]
    found = compare(scorer, streamed, sets, 2, 0)
    np.testing.assert_equal(found["streamed"].draws, found["resident"].draws)
