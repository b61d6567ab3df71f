"""The image encoder of SAM 2, which is a Hiera and a feature pyramid, as an ONNX graph for CPUs.

It pads no windows of attention, so an image's side must be a multiple of 224 pixels.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rsel_backend.encoders.checkpoints.download import CONFIG
from rsel_backend.encoders.graphs.graph_check import INT8, STOCK, Run, checked, session_for
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, graph_input, op
from rsel_backend.encoders.graphs.transformer import Transformer
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD

LEAST_SIDE = 224
_STRIDE = 4  # pixels to a token of the first stage. Each later stage doubles it.


class Hiera(Transformer):
    """Its tokens are (rows * columns, d), or (windows, rows, columns, d) where their places matter."""

    def __init__(self, folder: Path, in_8_bits: bool) -> None:
        self.weights = {
            name.removeprefix("vision_encoder.").removeprefix("backbone."): each.astype(np.float32, copy=False)
            for name, each in load_file(folder / "model.safetensors").items()
        }
        self.config = json.loads((folder / CONFIG).read_bytes())["vision_config"]["backbone_config"]
        self.pixel_mean, self.pixel_deviation, self.in_8_bits = IMAGENET_MEAN, IMAGENET_STD, in_8_bits

    def features(self, image: Value, side: int) -> Value:
        """Return (1, rows, columns, d) features, which are those of `TorchSam.encode`."""
        n, number, stages = side // _STRIDE, 0, []
        tokens = self._embed(image, n)
        for stage, n_blocks in enumerate(self.config["blocks_per_stage"]):
            for block in range(n_blocks):
                pools = stage > 0 and block == 0
                tokens = self._block(tokens, number, stage, n, pools=pools)
                n, number = n // 2 if pools else n, number + 1
            stages.append(tokens)
        return self._pyramid(stages, 2 * n)

    def _embed(self, image: Value, n: int) -> Value:
        scaled = ((image.astype(np.float32) / 255.0 - self.pixel_mean) / self.pixel_deviation).transpose(0, 3, 1, 2)
        kernel, bias = (self.weights[f"patch_embed.projection.{part}"] for part in ("weight", "bias"))
        patches = op("Conv", scaled, kernel, bias, strides=[_STRIDE] * 2, pads=[kernel.shape[-1] // 2] * 4)
        overall = op("Resize", self.weights["pos_embed"], None, None, [1, len(bias), n, n], mode="cubic")
        window = self.weights["pos_embed_window"]
        places = overall + op("Tile", window, [1, 1, *[n // window.shape[-1]] * 2])
        return (patches + places).transpose(0, 2, 3, 1).reshape(-1, len(bias))

    def _block(self, tokens: Value, number: int, stage: int, n: int, *, pools: bool) -> Value:
        """`n` tokens lie along a side. A block that `pools` halves that, and keeps the last stage's windows."""
        name, config = f"blocks.{number}", self.config
        d, n_heads = config["embed_dim_per_stage"][stage], config["num_attention_heads_per_stage"][stage]
        span = n if number in config["global_attention_blocks"] else config["window_size_per_stage"][stage - pools]
        normed = self.norm(tokens, f"{name}.layer_norm1")
        if pools:
            tokens = _pooled(self.linear(normed, self.dense(f"{name}.proj")), n, d).reshape(-1, d)
        windows = normed.reshape(n // span, span, n // span, -1).transpose(0, 2, 1, 3).reshape(n * n, -1)
        dense = np.split(self.dense(f"{name}.attn.qkv"), 3)
        dense[0] = dense[0] * (d // n_heads) ** -0.5
        queries, keys, values = (self.linear(windows, each) for each in dense)
        queries = _pooled(queries, span, d) if pools else queries
        n_across = n // span
        queries, keys, values = (
            each.reshape(n_across**2, -1, n_heads, d // n_heads) for each in (queries, keys, values)
        )
        weights = op("Softmax", queries.transpose(0, 2, 1, 3) @ keys.transpose(0, 2, 3, 1))
        attended = (weights @ values.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)
        attended = attended.reshape(n_across, n_across, span // 2 if pools else span, -1).transpose(0, 2, 1, 3)
        tokens = tokens + self.linear(attended.reshape(-1, d), self.dense(f"{name}.attn.proj"))
        hidden = self.linear(self.norm(tokens, f"{name}.layer_norm2"), self.dense(f"{name}.mlp.proj_in"))
        return tokens + self.linear(op("Gelu", hidden), self.dense(f"{name}.mlp.proj_out"))

    def _pyramid(self, stages: list[Value], n: int) -> Value:
        """`n` patches lie along a side. Only the third stage takes in the one after it."""
        laterals = [self._pointwise(f"neck.convs.{3 - stage}") for stage in range(4)]
        maps = []
        for stage, cells in enumerate((4, 2)):
            # The decoder starts with a second linear layer on these maps, so the two are made one.
            (matrix, bias), (narrowing, offset) = laterals[stage], self._pointwise(f"mask_decoder.conv_s{stage}")
            narrow = stages[stage] @ (matrix @ narrowing) + (bias @ narrowing + offset)
            maps.append(narrow.reshape(n, cells, n, cells, -1).transpose(0, 2, 4, 1, 3).reshape(1, n, n, -1))
        coarse, coarsest = (stages[stage] @ laterals[stage][0] + laterals[stage][1] for stage in (2, 3))
        joined = coarse.reshape(n // 2, 2, n // 2, 2, -1) + coarsest.reshape(n // 2, 1, n // 2, 1, -1)
        return concat(*maps, joined.reshape(1, n, n, -1) + self.weights["no_memory_embedding"], axis=3)

    def _pointwise(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{name}.weight"][:, :, 0, 0].T, self.weights[f"{name}.bias"]


def checked_encoder(folder: Path, side: int, stock: Run) -> Run:
    """Return the fastest form that agrees with `stock`. That is checked on small images, which takes seconds."""
    form = checked(
        folder, LEAST_SIDE, lambda image, rounds: Hiera(folder, rounds).features(image, LEAST_SIDE), lambda: stock
    ).form
    if form == STOCK:
        return stock
    return session_for(Hiera(folder, form == INT8).features(graph_input("image", np.uint8, [1, side, side, 3]), side))


def _pooled(tokens: Value, n: int, d: int) -> Value:
    """The maximum of each 2 x 2 tokens, in squares that have `n` along a side."""
    rows = op("ReduceMax", tokens.reshape(-1, 2, n * d), [1])
    return op("ReduceMax", rows.reshape(-1, 2, d), [1])
