"""Tiny models with random weights, and stand-ins whose answers are known."""

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.checkpoints.siglip_config import N_REGIONS
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder, pack_regions
from rsel_backend.errors import RselError
from rsel_backend.jobs.prompts import ANYTHING
from tests.support.data import COLOURS, PixelEncoder

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
WORDS = ["<pad>", "<eos>", "<unk>", "this", "is", "a", "photo", "of", ".", *COLOURS, "pagoda", "lake", "flower"]


def tiny_siglip(folder, **options):
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    vision = SIZES | {"num_hidden_layers": 2, "image_size": 32, "patch_size": 8} | options
    text = SIZES | {"num_hidden_layers": 1, "vocab_size": len(WORDS), "bos_token_id": 2, "eos_token_id": 1}
    model = SiglipModel(SiglipConfig(vision_config=vision, text_config=text)).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # a norm's gain and the biases start at values that would hide a fault
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def tiny_dinov2(folder, patch_size=22, n_registers=0, **options):
    from transformers import AutoModel, Dinov2Config, Dinov2WithRegistersConfig

    torch.manual_seed(0)
    options = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 5, "image_size": 154} | options
    if n_registers:
        config = Dinov2WithRegistersConfig(patch_size=patch_size, num_register_tokens=n_registers, **options)
    else:
        config = Dinov2Config(patch_size=patch_size, **options)
    model = AutoModel.from_config(config).eval()
    if n_registers:  # which start as zeros, and would hide a fault
        torch.nn.init.normal_(model.embeddings.register_tokens)
    model.save_pretrained(folder)
    return model


class InProcess:
    """A workshop with no process. `fails` names the jobs that raise."""

    def __init__(self, *_):
        self.calls, self.fails = [], set()

    def run(self, work, *arguments):
        self.calls.append(name := getattr(work, "func", work).__name__)
        if name in self.fails:
            raise RselError("the process that did the work was killed.")
        return work(*arguments)

    def close(self):
        pass


def small_students(monkeypatch, folder, **sizes):
    """Models are then made in this process, in a few steps, on a tiny encoder."""
    tiny_dinov2(folder / "dinov2", **sizes)
    monkeypatch.setenv("RSEL_TUNED_MODEL", str(folder / "dinov2"))
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    monkeypatch.setattr("rsel_backend.encoders.tuning.MOST_SEEN", 160)
    for module in ("cli.train", "service.web.downloads", "service.web.releases"):
        monkeypatch.setattr(f"rsel_backend.{module}.WorkerProcess", InProcess)


def know_colours(monkeypatch):
    """The image-text model then knows the names of `COLOURS`, and nothing else."""

    def of_text(text):
        if any(each in text for each in ANYTHING):
            return np.array(COLOURS["grey"])
        return next((np.array(rgb) for name, rgb in COLOURS.items() if name in text.lower()), np.array([0, 0, 999]))

    def placed(colours):
        return np.column_stack([np.array(colours) / 128 - 1, np.full(len(colours), 0.5)]).astype(np.float32)

    shared_encoder.cache_clear()  # An encoder that an earlier test has loaded would keep its own folder and side.
    for name, value in {
        "folder": None,
        "side": 4,
        "sharpness": 20.0,
        "encode": lambda _, prepared: placed([each.mean(axis=(0, 1)) for each in prepared]),
        "encode_texts": lambda _, texts: placed([of_text(text) for text in texts]),
    }.items():
        monkeypatch.setattr(ImageTextEncoder, name, value)

    def regions(_, prepared):
        """The whole, and then pixels."""
        pixels = [np.resize(each.reshape(-1, 3), (N_REGIONS, 3)) for each in prepared]
        return pack_regions(np.stack([normalise(placed([each.mean(axis=0), *each])) for each in pixels]))

    monkeypatch.setattr(RegionEncoder, "encode", regions)
