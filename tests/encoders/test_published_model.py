"""Each family is held to its own processor and model, with tiny random weights."""

import io

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from rsel_backend.encoders.encoder import Encoder
from rsel_backend.errors import RselError
from tests.support.data import photo_crops

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = SMALL | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3}
TEXT = SMALL | {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
NAFLEX = SMALL | {"patch_size": 8, "num_patches": 16}


def class_token(model, inputs):
    return model(**inputs).last_hidden_state[:, 0]


def pooler(model, inputs):
    return model(**inputs).pooler_output.flatten(1)


def mean_token(model, inputs):
    return model(**inputs).last_hidden_state.mean(dim=1)


def image_tower(model, inputs):
    return model.get_image_features(**inputs).pooler_output


def nothing_masked(model, inputs):
    model.embeddings.config.mask_ratio = 0.0
    return class_token(model, inputs)


FAMILIES = {
    "ViT": ("ViT", VIT, "ViT", SQUARE, class_token),
    "DeiT": ("DeiT", VIT, "DeiT", CROPPED | {"size": {"height": 40, "width": 40}}, class_token),
    "DINOv2": ("Dinov2", VIT, "Bit", CROPPED, class_token),
    "DINOv2, uncropped": ("Dinov2", VIT, "Bit", CROPPED | {"do_center_crop": False}, class_token),
    "MAE": ("ViTMAE", VIT, "ViT", SQUARE, nothing_masked),
    "I-JEPA": ("IJepa", VIT, "ViT", SQUARE, mean_token),
    "BEiT": ("Beit", VIT, "Beit", SQUARE | {"do_center_crop": False}, pooler),
    "Swin": (
        "Swin",
        {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4},
        "ViT",
        SQUARE,
        pooler,
    ),
    "MobileViT": (
        "MobileViT",
        {"image_size": 32, "hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
        "MobileViT",
        CROPPED,
        pooler,
    ),
    "ResNet": (
        "ResNet",
        {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
        "ConvNext",
        {"size": {"shortest_edge": 32}},
        pooler,
    ),
    "ConvNeXt": (
        "ConvNext",
        {"num_stages": 1, "hidden_sizes": [8], "depths": [1]},
        "ConvNext",
        {"size": {"shortest_edge": 32}},
        pooler,
    ),
    "CLIP": ("CLIP", {"vision_config": VIT, "text_config": TEXT}, "CLIP", CROPPED, image_tower),
    "SigLIP": ("Siglip", {"vision_config": VIT, "text_config": TEXT}, "Siglip", SQUARE, image_tower),
    "SigLIP's tower": ("SiglipVision", VIT, "Siglip", SQUARE, pooler),
    "NaFlex": (
        "Siglip2",
        {"vision_config": NAFLEX, "text_config": TEXT},
        "Siglip2",
        {"patch_size": 8, "max_num_patches": 16},
        image_tower,
    ),
    "NaFlex's tower": ("Siglip2Vision", NAFLEX, "Siglip2", {"patch_size": 8, "max_num_patches": 16}, pooler),
}


def build(name, config):
    torch.manual_seed(0)
    return getattr(hf, f"{name}Model")(getattr(hf, f"{name}Config")(**config)).eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_features_are_those_of_the_familys_own_processor_and_model(family, tmp_path):
    name, config, processor_name, options, features = FAMILIES[family]
    model, processor = build(name, config), getattr(hf, f"{processor_name}ImageProcessorPil")(**options)
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    shapes = [(90, 60), (60, 90), (60, 90), (24, 3)]
    images = [Image.open(io.BytesIO(data)).resize(shapes.pop()) for _, data in photo_crops(4)]
    encoder = Encoder(str(tmp_path), portable=True)

    ours = encoder.encode([encoder.prepare(image) for image in images])

    with torch.no_grad():
        inputs = [processor(images=image, return_tensors="pt", input_data_format="channels_last") for image in images]
        theirs = torch.cat([features(model, each) for each in inputs]).numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    assert np.ptp(theirs, axis=0).max() > 1e-2 * np.abs(theirs).max()


def test_a_classifiers_checkpoint_serves_as_an_encoder(tmp_path):
    hf.ViTForImageClassification(hf.ViTConfig(**VIT)).save_pretrained(tmp_path)
    hf.ViTImageProcessorPil(**SQUARE).save_pretrained(tmp_path)
    encoder = Encoder(str(tmp_path))
    assert encoder.encode([encoder.prepare(Image.new("RGB", (1, 5_000)))]).shape == (1, 16)


def test_what_we_cannot_serve_is_refused_with_the_reason(tmp_path):
    build("Bert", SMALL).save_pretrained(tmp_path / "does not take images")
    hf.T5Config().save_pretrained(tmp_path / "an encoder and a decoder")
    build("ViT", VIT).save_pretrained(tmp_path / "image processor")
    build("ViT", VIT).save_pretrained(tmp_path / "would be random")
    hf.ViTConfig(**VIT | {"num_hidden_layers": 2}).save_pretrained(tmp_path / "would be random")
    for number, folder in enumerate(list(tmp_path.iterdir())):
        with pytest.raises(RselError, match=folder.name):
            Encoder(str(folder.rename(tmp_path / str(number)))).prepare(Image.new("RGB", (8, 8)))
