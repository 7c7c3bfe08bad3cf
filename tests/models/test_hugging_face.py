"""Tiny models saved in transformers' format, against transformers' own processor and forward pass."""

import json
import shlex

import numpy as np
import pytest
import torch
from PIL import Image

import hypexp
from hypexp.data.images.pixels import ImageFormat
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


def save_other(kind, folder):
    """Returns what the features should be, as a function of the processor's output, and that processor."""
    import transformers as hf

    square, crop = {"size": {"height": 16, "width": 16}}, {"crop_size": {"height": 32, "width": 32}}
    tokens = SMALL | {"image_size": 16, "patch_size": 8}
    if kind in ("mobilevit", "padded"):
        sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2}
        model = hf.MobileViTModel(hf.MobileViTConfig(image_size=32, initializer_range=0.3, **sizes))
        processor = hf.MobileViTImageProcessor(size={"shortest_edge": 28 if kind == "padded" else 36}, **crop)
    elif kind == "levit":
        sizes = {"hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "depths": [1] * 3}
        model = hf.LevitModel(hf.LevitConfig(image_size=32, initializer_range=0.3, **sizes))
        processor = hf.LevitImageProcessor(size={"shortest_edge": 32}, **crop)
    elif kind == "poolformer":
        model = hf.PoolFormerModel(hf.PoolFormerConfig(hidden_sizes=[8] * 4, depths=[1] * 4))
        processor = hf.PoolFormerImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, **crop)
    elif kind == "efficientnet":  # Its processor divides by the deviation twice.
        model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
        processor = hf.EfficientNetImageProcessor(**square)
    elif kind == "bgr":  # MobileViT itself takes a minute to export.
        model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
        processor = hf.MobileViTImageProcessor(size={"shortest_edge": 36}, **crop)
    elif kind == "grey":
        model = hf.ViTModel(hf.ViTConfig(num_channels=1, **tokens), add_pooling_layer=False)
        processor = hf.ViTImageProcessor(image_mean=[0.2], image_std=[0.3], **square)
    elif kind == "ijepa":
        model, processor = hf.IJepaModel(hf.IJepaConfig(**tokens)), hf.ViTImageProcessor(**square)
    elif kind == "beit":  # Its pooler's norm is not saved.
        model = hf.BeitModel(hf.BeitConfig(**tokens), add_pooling_layer=False)
        processor = hf.BeitImageProcessor(**square)
    else:
        model, processor = hf.ViTMAEModel(hf.ViTMAEConfig(**tokens)), hf.ViTImageProcessor(**square)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    model.config.mask_ratio = 0.0

    def features(inputs):
        outputs = model.eval()(inputs)
        hidden = outputs.last_hidden_state
        if kind == "poolformer":
            return hidden.mean((2, 3))
        if kind == "beit":
            return torch.layer_norm(hidden[:, 1:].mean(1), [8], eps=model.config.layer_norm_eps)
        if kind in ("ijepa", "vit_mae", "grey"):
            return hidden.mean(1) if kind == "ijepa" else hidden[:, 0]
        return outputs.pooler_output.flatten(1)

    return features, processor


def train_frozen(source, folder, *words):
    words = (*TINY, f"backbone=hf/{source}", "recipe=frozen", "dataset.workers=0", *words)
    return run_cli("train", *words, folder=folder)


@pytest.mark.parametrize(
    "kind", ["mobilevit", "levit", "poolformer", "efficientnet", "grey", "ijepa", "beit", "vit_mae"]
)
def test_a_run_feeds_the_model_what_its_processor_would_and_pools_as_suits_it(kind, tmp_path):
    features, processor = save_other(kind, tmp_path / "model")
    job = train_frozen(tmp_path / "model", tmp_path / "run")
    assert job.code == 0, job.out
    model, fed = hypexp.load(job.folder), []
    model.backbone.network.model.register_forward_pre_hook(
        lambda _, args, inputs: fed.append(inputs["pixel_values"]), with_kwargs=True
    )
    picture = Image.fromarray(np.random.default_rng(0).integers(60, 200, (48, 96, 3), np.uint8))
    picture = picture.convert("L") if kind == "grey" else picture
    pixels = model.preprocess(picture)[None]
    found = model.backbone.unprojected((pixels - model.mean) / model.std)

    expected = processor(picture, return_tensors="pt")["pixel_values"]
    assert ((fed[0] - expected) * model.std).abs().max() < 2.01 / 255
    torch.testing.assert_close(found, features(fed[0]))
    assert torch.equal(model(pixels), model(pixels))


@pytest.mark.parametrize("kind", ["bgr", "vit_mae"])
def test_the_exported_and_the_fine_tuned_model_follow(kind, tmp_path):
    import onnxruntime

    save_other(kind, tmp_path / "model")
    model = hypexp.load(train_frozen(tmp_path / "model", tmp_path / "run").folder)
    pixels = torch.rand(3, *model.image_format.shape)
    exported = run_cli("export", f"run={tmp_path / 'run'}", "format=onnx", folder=tmp_path / "exported")
    assert exported.code == 0, exported.out
    session = onnxruntime.InferenceSession(exported.folder / "model.onnx")
    logits = torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])
    torch.testing.assert_close(logits, model(pixels), rtol=1e-4, atol=1e-4)

    tuned = train_frozen(tmp_path / "model", tmp_path / "tuned", f"init={tmp_path / 'run'}")
    networks = (each.backbone.network for each in (model, hypexp.load(tuned.folder)))
    assert torch.equal(*(network(pixels) for network in networks))


@pytest.mark.parametrize("kind", ["mobilevit", "ijepa"])
def test_a_run_that_predates_the_channel_order_and_the_pooling_keeps_its_logits(kind, tmp_path):
    save_other(kind, tmp_path / "model")
    job = train_frozen(tmp_path / "model", tmp_path / "run", "model.bgr=false", "model.token_pooling=first")
    model, content = hypexp.load(job.folder), torch.load(job.folder / "checkpoint.pt")
    for key in ("bgr", "token_pooling", "allow_random"):
        del content["config"]["model"][key]
    torch.save(content, job.folder / "checkpoint.pt")
    pixels = torch.rand(2, *model.image_format.shape)
    assert torch.equal(hypexp.load(job.folder)(pixels), model(pixels))


@pytest.mark.parametrize("cause", ["something other than resize", "is missing"])
def test_a_processor_that_cannot_be_followed_is_refused_with_a_remedy_that_works(cause, tmp_path):
    save_other("padded", tmp_path / "model")
    if cause == "is missing":
        (tmp_path / "model" / "preprocessor_config.json").unlink()
    refused = train_frozen(tmp_path / "model", tmp_path / "refused")
    refused.assert_refused(cause, "dataset.size=32")
    job = train_frozen(tmp_path / "model", tmp_path / "run", *shlex.split(refused.out.rpartition(" add ")[2]))
    assert job.code == 0, job.out
    assert RunFolder(job.folder).config["model"]["bgr"] == (cause != "is missing")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("fetch_weights", [True, False])
@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_no_kernel_comes_from_the_hub(key, fetch_weights, tmp_path, monkeypatch):
    from transformers import modeling_utils

    save("vit", tmp_path)
    edit_config(tmp_path, **{key: "kernels-community/flash-attn2"})
    asked = []
    for name in ("kernelize", "lazy_import_flash_attention"):
        monkeypatch.setattr(modeling_utils, name, lambda *args, **_: asked.append(args), raising=False)
    _preprocessing(f"hf/{tmp_path}")
    network = hugging_face_model(f"hf/{tmp_path}", 3, 16, fetch_weights)
    assert not asked and not network.model.use_kernels
    assert network.model.config._attn_implementation == "sdpa"


def test_a_quantised_model_is_refused(tmp_path):
    save("vit", tmp_path)
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(UserError, match="is quantised"):
        hugging_face_model(f"hf/{tmp_path}", 3, 16, True)
