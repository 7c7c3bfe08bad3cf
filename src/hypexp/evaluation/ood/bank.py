"""The features of some training images, which a checkpoint keeps so that `predict` needs no data set."""

import torch
from torch import Tensor

from hypexp.data.interface import Images
from hypexp.data.loading.selection import select
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.models.classifier import Classifier

BANK_IMAGES = 1000
Bank = dict[str, Tensor]


@torch.no_grad()
def make_bank(model: Classifier, train: Images, batch_size: int, seed: int) -> Bank:
    model.eval()
    batches = select(train, BANK_IMAGES, seed).batches(batch_size)
    features, labels = zip(*((model.features(pixels), labels) for pixels, labels in batches), strict=True)
    return {"features": torch.cat(features).to("cpu", torch.bfloat16), "labels": torch.cat(labels).cpu()}


@torch.no_grad()
def outputs_of(model: Classifier, bank: Bank) -> Outputs:
    features = bank["features"].to(model.mean)
    return Outputs(
        model.classify(features), model.head.embedding(features), bank["labels"].to(features.device)
    )
