"""Streamed sets and sets on the device keep one contract."""

import multiprocessing
import os
import signal

import pytest
import torch

from hypexp.data.loading import placement
from hypexp.data.splits import load_splits
from tests.data.helpers import (
    assert_same_splits,
    contents,
    disk_full_after,
    load,
    make_classes,
    refused,
    settings_for,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|DataLoader will create)")
ORDER = torch.tensor([7, 0, 3, 9, 4, 1, 8])


@pytest.fixture(autouse=True)
def photos(root):
    for split in ("train", "test"):
        make_classes(root / split, key=split, shape=(24, 30, 3))


@pytest.fixture
def stream(root, data_dir, monkeypatch):
    def too_big(**options):
        with monkeypatch.context() as patch:
            patch.setattr(placement, "MAX_RESIDENT_BYTES", 100)
            return load(root, data_dir, **options)

    return too_big


def epoch_of(images, batches, seed=0, epoch=1):
    raw = list(images.training_batches(batches, seed, epoch))
    assert [(batch.images.dtype, len(batch.labels)) for batch in raw] == [
        (torch.uint8, len(b)) for b in batches
    ]
    return torch.cat([images.augment(batch)[0] for batch in raw])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_set_too_big_for_the_device_streams_the_same_batches(root, data_dir, stream, workers):
    resident, streamed = load(root, data_dir), stream(workers=workers)
    assert (resident.record["data/storage"], streamed.record["data/storage"]) == ("device", "streamed")
    assert resident.train.images.dtype == torch.uint8
    assert_same_splits(streamed, resident)
    assert torch.equal(epoch_of(streamed.train, ORDER.split(3)), epoch_of(resident.train, ORDER.split(3)))


@pytest.mark.parametrize("augment", ["crop_flip", "imagenet"])
def test_batches_follow_the_indices(root, data_dir, augment):
    images = load(root, data_dir, augment=augment).train
    pixels, labels = contents(images)
    batches = list(images.batches(3, ORDER))
    assert [len(batch) for _, batch in batches] == [3, 3, 1]
    assert torch.equal(torch.cat([batch for batch, _ in batches]), pixels[ORDER] / 255)
    assert torch.equal(torch.cat([batch for _, batch in batches]), labels[ORDER])
    assert torch.equal(next(images.training_batches([ORDER], 0, 1)).labels, labels[ORDER])
    assert list(images.batches(3, ORDER[:0])) == list(images.training_batches([], 0, 1)) == []


@pytest.mark.parametrize("augment", ["crop_flip", "imagenet"])
def test_an_image_is_augmented_alike_in_any_batch_rank_or_worker(root, data_dir, augment):
    alone, state = load(root, data_dir, augment=augment).train, torch.get_rng_state()
    shared = load(root, data_dir, augment=augment, workers=2).train
    whole = epoch_of(alone, [ORDER])
    assert torch.equal(epoch_of(shared, ORDER[1::2].split(1)), whole[1::2])
    assert not torch.equal(epoch_of(alone, [ORDER], epoch=2), whole)
    assert not torch.equal(epoch_of(alone, [ORDER], seed=1), whole)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("augment", ["crop_flip", "imagenet"])
def test_writing_to_a_batch_does_not_change_the_set(root, data_dir, augment):
    images = load(root, data_dir, augment=augment).train
    before = contents(images)
    for batch in (*images.batches(4), *images.training_batches([ORDER], 0, 1)):
        batch[0].zero_(), batch[1].zero_()
    assert all(map(torch.equal, contents(images), before))


def test_workers_decode_a_resident_set_to_the_same_pixels(root, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "DECODED_AT_ONCE", 3)
    assert_same_splits(load(root, tmp_path / "one", workers=2), load(root, tmp_path / "other"))


def test_an_abandoned_pass_leaves_no_worker(stream):
    before, batches = set(multiprocessing.active_children()), stream(workers=2).train.batches(1)
    next(batches)
    assert len(set(multiprocessing.active_children()) - before) == 2
    batches.close()
    assert set(multiprocessing.active_children()) <= before


def test_terminated_workers_do_not_raise_in_the_job(stream):
    before, batches = set(multiprocessing.active_children()), stream(workers=2).train.batches(1)
    next(batches), next(batches)
    for worker in set(multiprocessing.active_children()) - before:
        os.kill(worker.pid, signal.SIGTERM)
        worker.join(60)
        assert worker.exitcode == 0
    batches.close()


def test_too_little_shared_memory_is_named(stream):
    images = stream(workers=2, size=256).train
    with refused("shared memory", "dataset.workers"), disk_full_after(400_000):
        contents(images, batch_size=5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("augment", ["crop_flip", "imagenet"])
def test_a_gpu_gets_the_cpus_batches(root, data_dir, augment):
    settings = settings_for(root, augment=augment, workers=2)
    cpu, gpu = (epoch_of(load_splits(settings, data_dir, d).train, ORDER.split(3)) for d in ("cpu", "cuda"))
    assert gpu.is_cuda
    torch.testing.assert_close(gpu.cpu(), cpu)
