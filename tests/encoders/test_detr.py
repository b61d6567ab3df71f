"""Our graph of DETR against the stock model, with small random weights."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.detr import DetrModel
from rsel_backend.encoders.pretrained.proposals import Proposals, corners
from rsel_backend.errors import InputError

# From the names that transformers gives a ResNet's weights to timm's, which the published checkpoint has.
RENAMES = {
    r"backbone\.(conv_encoder\.)?model\.": "backbone.conv_encoder.model.",
    r"embedder\.embedder\.convolution": "conv1",
    r"embedder\.embedder\.normalization": "bn1",
    r"encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}


def tiny_detr(folder):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[1, 2, 1, 1], out_features=["stage4"])
    sizes = {"encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "d_model": 32}
    model = DetrForObjectDetection(DetrConfig(backbone_config=backbone, num_queries=9, num_labels=3, **sizes)).eval()
    for each in (*model.parameters(), *model.buffers()):  # Norms start at values that would hide a fault.
        each.data += 0.15 * torch.randn_like(each)
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    for old, new in RENAMES.items():
        weights = {re.sub(old, new, name): each for name, each in weights.items()}
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"backbone": "resnet50", "dilation": False}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def test_it_proposes_what_the_stock_model_does(tmp_path, monkeypatch):
    monkeypatch.setattr(DetrModel, "side", 128)
    stock, ours = tiny_detr(tmp_path), DetrModel(str(tmp_path))
    pixels = ours.prepare(Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)))
    scaled = torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(2, 0, 1)[None]
    with torch.inference_mode():
        output = stock(pixel_values=scaled)
    table, rects = output.logits[0].softmax(dim=1)[:, :-1].numpy(), corners(output.pred_boxes[0].numpy())
    expected = Proposals.of(rects, table.argmax(axis=1), table.max(axis=1), table.sum(axis=1))
    assert pixels.shape == (96, 128, 3) and len(expected.rects)
    assert ours.encode([pixels])[0] == pytest.approx(expected.pack(), abs=1e-4)
    assert len(ours.encode([ours.prepare(Image.new("RGB", (900, 1)))])) == 1


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "yolos"}')
    with pytest.raises(InputError, match="only a DETR"):
        assert DetrModel(str(tmp_path)).folder
