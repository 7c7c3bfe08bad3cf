"""Tiny models saved in transformers' format, against transformers' own processor and forward pass."""

import numpy as np
import pytest
import torch
from PIL import Image

import hypexp
from hypexp.data.pixels import ImageFormat
from hypexp.errors import UserError
from hypexp.models.backbones.hugging_face import _preprocessing, hugging_face_model
from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli

pytestmark = pytest.mark.slow  # Importing transformers takes seconds.
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def save(kind, folder):
    """Returns the classifier's features, as a function of its processor's output, and that processor."""
    import transformers as hf

    if kind == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=8, **SMALL))
        processor = hf.ViTImageProcessor(size={"height": 16, "width": 16})
        model.save_pretrained(folder)
        model.classifier = torch.nn.Identity()
    elif kind == "dinov2":
        model = hf.Dinov2Model(hf.Dinov2Config(image_size=32, patch_size=8, **SMALL))
        processor = hf.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
        model.save_pretrained(folder)
    else:
        model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8)
        model.save_pretrained(folder)
    processor.save_pretrained(folder)
    output = "logits" if kind == "vit" else "pooler_output"
    return lambda inputs: model.eval()(inputs)[output].flatten(1), processor


@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet"])
def test_pixels_and_features_are_those_of_transformers(kind, tmp_path):
    features, processor = save(kind, tmp_path)
    coarse = np.random.default_rng(0).integers(60, 200, (10, 15, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((60, 40), Image.Resampling.BICUBIC)
    expected = processor(picture, return_tensors="pt")["pixel_values"]

    settings = _preprocessing(f"hf/{tmp_path}")
    mean, std = (torch.tensor(settings.pop(key)).view(3, 1, 1) for key in ("mean", "std"))
    pixels = torch.tensor(ImageFormat(**settings).centre(picture))
    assert (pixels - 255 * (expected * std + mean)).abs().max() < 1.01  # Each rounds to 8 bits.
    network = hugging_face_model(f"hf/{tmp_path}", 3, 16, fetch_weights=True).eval()
    torch.testing.assert_close(network(expected), features(expected))


def test_a_frozen_one_trains_is_attacked_and_opens_without_its_weights(tmp_path):
    features, _ = save("vit", tmp_path / "vit")
    words = ("train", *TINY, f"backbone=hf/{tmp_path / 'vit'}", "model.freeze=true", "dataset.workers=0")
    job = run_cli(*words, "attack=fgsm", folder=tmp_path / "run")
    assert job.results["attack/zero_gradient_percent"] == 0 and "cached features" in job.out
    dataset = RunFolder(job.folder).config["dataset"]
    assert [dataset[key] for key in ("size", "channels", "std", "resize")] == [16, 3, [0.5] * 3, "stretch"]
    run_cli(*words, "dataset.size=24", folder=tmp_path / "large").assert_refused("dataset.size=16")

    (tmp_path / "vit" / "model.safetensors").unlink()
    inputs = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(hypexp.load(job.folder).backbone.network(inputs), features(inputs))


def test_what_is_no_whole_image_model_is_refused(tmp_path):
    import transformers as hf

    run_cli("train", f"backbone=hf/{tmp_path}", folder=tmp_path / "run").assert_refused("hf/OWNER/NAME")
    hf.BertModel(hf.BertConfig(vocab_size=4, **SMALL)).save_pretrained(tmp_path / "bert")
    with pytest.raises(UserError, match="not a model of images"):
        hugging_face_model(f"hf/{tmp_path / 'bert'}", 3, 16, True)
    save("vit", tmp_path / "vit")
    hf.ViTConfig(image_size=16, patch_size=8, **SMALL | {"num_hidden_layers": 2}).save_pretrained(
        tmp_path / "vit"
    )
    with pytest.raises(UserError, match="lacks 16 of its weights"):
        hugging_face_model(f"hf/{tmp_path / 'vit'}", 3, 16, True)
