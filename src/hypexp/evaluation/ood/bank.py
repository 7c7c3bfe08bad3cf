"""The features of some training images, which a checkpoint keeps so that `predict` needs no data set."""

import torch
from torch import Tensor

from hypexp.data.interface import Images
from hypexp.data.loading.selection import select
from hypexp.evaluation.features import features_and_labels
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.models.classifier import Classifier

BANK_IMAGES = 1000
Bank = dict[str, Tensor]


def make_bank(model: Classifier, train: Images, batch_size: int, seed: int) -> Bank:
    images = select(train, BANK_IMAGES, seed)
    features, labels = features_and_labels(model, model.features, images, batch_size, "running", seed)
    return {"features": features.to("cpu", torch.bfloat16), "labels": torch.from_numpy(labels)}


@torch.no_grad()
def outputs_of(model: Classifier, bank: Bank) -> Outputs:
    features = bank["features"].to(model.mean)
    return Outputs(
        model.classify(features), model.head.embedding(features), bank["labels"].to(features.device)
    )
