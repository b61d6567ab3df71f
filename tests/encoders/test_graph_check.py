"""Whatever model is named, its features are those of `transformers`, by the fastest form that gives them."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.graphs import dinov2_graph
from rsel_backend.encoders.graphs.dinov2_graph import dinov2_features
from rsel_backend.encoders.graphs.graph_check import FLOAT, INT8, STOCK, session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input
from rsel_backend.encoders.graphs.siglip_graph import siglip_features
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.frozen_layers import SIDE, FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder, unpack_regions
from rsel_backend.encoders.pretrained.patch_graph import patch_map
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.encoders.tuned_graph import TUNED, TunedDinov2
from rsel_backend.encoders.tuning import TunedLayers, Tuner
from rsel_backend.errors import InputError
from rsel_backend.jobs.tuning_calls import Backbone, exports_in_8_bits
from tests.support.data import COLOURS, scenery
from tests.support.models import tiny_dinov2, tiny_siglip

IMAGES = [scenery(seed, colour) for seed, colour in enumerate(COLOURS)]


@pytest.fixture(autouse=True)
def no_earlier_verdicts(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))


def least_cosine(ours, theirs):
    ours, theirs = (normalise(np.asarray(each).reshape(-1, each.shape[-1])) for each in (ours, theirs))
    return (ours * theirs).sum(axis=1).min()


@torch.no_grad()
def stock(model, pixels):
    batch = torch.tensor((np.stack(pixels) / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    return model(batch, output_hidden_states=True)


def exported(build, pixels):
    return session_for(build(graph_input("image", np.uint8)))([pixels])


@torch.no_grad()
def with_an_outlier(folder, layer=0):
    """One huge activation, which nothing reads, leaves no steps of 8 bits for the others."""
    model = tiny_dinov2(folder)
    mlp = model.encoder.layer[layer].mlp
    mlp.fc1.weight *= 30
    mlp.fc2.weight *= 30
    mlp.fc1.bias[0], mlp.fc2.weight[:, 0] = 3e4, 0
    model.save_pretrained(folder)
    return model


def as_a_classifier(folder):
    classifier = transformers.Dinov2ForImageClassification(tiny_dinov2(folder).config).eval()
    classifier.half().save_pretrained(folder)
    return classifier.dinov2.float()


# Each with its number of registers, and the form that it must run in.
DINOV2S = {
    "registers": (lambda folder: tiny_dinov2(folder, n_registers=3, image_size=220), 3, INT8),
    "a classifier in half precision": (as_a_classifier, 0, INT8),
    "ruined by rounding": (with_an_outlier, 0, FLOAT),
    "another activation": (lambda folder: tiny_dinov2(folder, hidden_act="tanh", initializer_range=0.1), 0, STOCK),
    "layers that we cannot build": (lambda folder: tiny_dinov2(folder, use_swiglu_ffn=True), 0, STOCK),
}


@pytest.mark.parametrize("case", DINOV2S)
def test_every_use_of_a_dinov2_agrees_with_transformers(case, tmp_path):
    make, n_registers, form = DINOV2S[case]
    model, frozen, patches = (
        make(tmp_path),
        FrozenLayers(str(tmp_path), portable=True),
        PatchEncoder(str(tmp_path), portable=True),
    )
    pixels, whole = [frozen.prepare(each) for each in IMAGES], dinov2_features(tmp_path, SIDE)
    assert (whole.form, frozen.graph.form, patches.graph.form) == (form,) * 3

    last = stock(model, pixels).last_hidden_state
    assert least_cosine(whole.run(pixels), last[:, 0]) > 0.999
    tokens, layers = frozen.unpack(frozen.encode(pixels)), TunedLayers(tmp_path, exact=True)
    pooled = torch.cat([last[:, 0], last[:, 1 + n_registers :].mean(dim=1)], dim=1)
    assert (
        len(tokens) == len(pixels)
        and least_cosine(layers.pooled(torch.tensor(tokens)).detach().numpy(), pooled) > 0.999
    )

    tile = IMAGES[0].resize((16 * 22,) * 2)
    first_read = stock(model, [np.asarray(tile)]).hidden_states[patches.depths[0]][0, 1 + n_registers :]
    found = patches.encode(tile, 256).features
    assert least_cosine(found[..., :32], torch.layer_norm(first_read, [32])) > 0.995

    if form == STOCK:
        with pytest.raises(InputError, match=r"cannot be exported.*RSEL_TUNED_MODEL"):
            patch_map(graph_input("image"), patches, 256)
    else:
        in_detector = exported(lambda image: patch_map(image, patches, 256), np.asarray(tile))
        assert least_cosine(in_detector, found) > 0.999


@pytest.mark.parametrize(
    ("make", "in_8_bits"), [(DINOV2S["registers"][0], True), (lambda folder: with_an_outlier(folder, 3), False)]
)
def test_an_exported_encoder_is_rounded_only_if_its_tuned_layers_bear_it(make, in_8_bits, tmp_path):
    make(pretrained := tmp_path / "model")
    frozen, layers = FrozenLayers(str(pretrained), portable=True), TunedLayers(pretrained, exact=True)
    backbone, tuned = Backbone(lambda: (TunedLayers, Tuner), str(pretrained), SIDE, tmp_path, True), layers.weights()
    rounded = exports_in_8_bits(backbone, tuned)
    assert (frozen.graph.form, rounded) == (INT8, in_8_bits)
    pixels = frozen.prepare(IMAGES[0])
    found = exported(lambda image: TunedDinov2(pretrained, in_8_bits, tuned).of_image(image)[TUNED], pixels)
    wanted = layers.pooled(torch.from_numpy(frozen.unpack(frozen.encode([pixels])))).detach().numpy()
    assert least_cosine(found, wanted) > 0.999


def test_tuning_drops_patches_but_never_a_register(tmp_path):
    tiny_dinov2(tmp_path, n_registers=3)
    tokens = np.arange(53, dtype=np.float32)[None, :, None] + np.zeros((4, 1, 32), np.float32)
    tuner, seen = Tuner(TunedLayers(tmp_path), tokens, np.arange(4) % 2, 1, 1e-4), []
    tuner.layers.layers[0].register_forward_pre_hook(lambda _, given: seen.append(given[0][..., 0].cpu()))
    tuner.augmented_features(torch.from_numpy(tokens))
    assert seen[0].shape == (4, 4 + 24) and (seen[0][:, :4] == torch.arange(4)).all()


def test_a_verdict_is_kept_for_the_very_graph_that_earned_it(monkeypatch, tmp_path):
    loads, load = [], dinov2_graph._stock
    monkeypatch.setattr(dinov2_graph, "_stock", lambda folder: loads.append(folder) or load(folder))
    tiny_dinov2(tmp_path)
    assert ([dinov2_features(tmp_path, SIDE).form for _ in range(2)], len(loads)) == ([INT8] * 2, 1)
    with_an_outlier(tmp_path)
    assert ([dinov2_features(tmp_path, SIDE).form for _ in range(2)], len(loads)) == ([FLOAT] * 2, 2)


@pytest.mark.parametrize(("options", "form"), [({"image_size": 38}, INT8), ({"hidden_act": "tanh"}, STOCK)])
def test_every_use_of_a_siglip_agrees_with_transformers(options, form, tmp_path):
    """38 pixels are no whole number of patches of 8, as 384 are none of 14."""
    vision = tiny_siglip(tmp_path, **options).vision_model
    encoder, regions = (kind(str(tmp_path), portable=True) for kind in (ImageTextEncoder, RegionEncoder))
    pixels = [encoder.prepare(each) for each in IMAGES]
    with torch.no_grad():
        wanted = vision(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    assert (encoder._graph.form, regions._graph.form) == (form, form)
    assert least_cosine(encoder.encode(pixels), wanted) > 0.999
    assert least_cosine(unpack_regions(regions.encode(pixels))[:, 0], wanted) > 0.999
    if form == INT8:
        found = exported(lambda image: siglip_features(tmp_path, image), pixels[0])
        assert least_cosine(found, wanted[:1]) > 0.999


def test_a_tuned_model_that_is_no_dinov2_is_refused(tmp_path):
    tiny_siglip(tmp_path)
    for use in (
        FrozenLayers(str(tmp_path), portable=True).encode,
        lambda _: PatchEncoder(str(tmp_path)).load(),
        lambda _: TunedLayers(tmp_path),
    ):
        with pytest.raises(InputError, match=r"is a siglip\. Set RSEL_TUNED_MODEL"):
            use([])
