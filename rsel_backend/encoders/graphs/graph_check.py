"""Check each ONNX graph that we build against the stock `transformers` model, and use the fastest form that agrees.

Users can name any model. Our graphs may lack a part of its architecture, and some weights do not survive rounding to
8 bits. Either would give wrong features with no error.
"""

import logging
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.encoders.checkpoints.download import CONFIG, cached_on_disk
from rsel_backend.encoders.graphs.onnx_graph import Output, Value, graph_input, serialise
from rsel_backend.encoders.graphs.onnx_runtime import RUNTIME_VERSION, ParallelSession
from rsel_backend.errors import InputError

logger = logging.getLogger(__name__)

# These are the least cosines to the stock model. A float graph differs only by the order of its sums, so it shows
# whether the architecture is right. The 8-bit graph shows what rounding costs: the default models keep 0.97 or more.
LEAST_FLOAT_COSINE, LEAST_INT8_COSINE = 0.9999, 0.95
INT8, FLOAT, STOCK = "int8", "float32", "stock"

Run = Callable[[Any], np.ndarray]  # It takes a sequence of images, and returns their stacked features or tokens.


class CheckedGraph(NamedTuple):
    run: Run
    form: str
    folder: Path

    def exports_in_8_bits(self) -> bool:
        """Whether to round these layers in an exported model, which cannot fall back to the stock model."""
        if self.form == STOCK:
            raise InputError(
                f"the model in {self.folder} cannot be exported, because we cannot build an ONNX graph that agrees "
                "with it. Unset RSEL_TUNED_MODEL or RSEL_TEXT_MODEL, whichever names it."
            )
        return self.form == INT8


def session_for(result: Value) -> ParallelSession:
    return ParallelSession(serialise({"result": Output(result)}))


def checked(
    folder: Path, side: int, build: Callable[[Value, bool], Value], load_stock: Callable[[], Run]
) -> CheckedGraph:
    """`build` takes an image, and whether to round to 8 bits. The outcome is cached, so later starts skip the check."""
    stock = cache(load_stock)

    @cache
    def built(form: str) -> ParallelSession | None:
        try:
            return session_for(build(graph_input("image", np.uint8, [1, side, side, 3]), form == INT8))
        except Exception as error:  # An unknown architecture can fail in any way.
            logger.debug("Cannot build the %s graph of %s: %r", form, folder, error)
            return None

    def best_form() -> str:
        pixels = _sample_photos(side)
        wanted = stock()(pixels)
        exact, rounded = (_agreement(built(form), pixels, wanted) for form in (FLOAT, INT8))
        logger.debug("Cosines to the stock model in %s: %.4f in floats, %.4f in 8 bits", folder, exact, rounded)
        # An ONNX file holds 2 GB at most, so a very large model has only the 8-bit graph.
        if built(FLOAT) and exact < LEAST_FLOAT_COSINE:
            return STOCK
        return INT8 if rounded >= LEAST_INT8_COSINE else FLOAT if built(FLOAT) else STOCK

    form = STOCK
    if graph := built(INT8):
        limits, runtime = (LEAST_FLOAT_COSINE, LEAST_INT8_COSINE), (RUNTIME_VERSION, platform.machine())
        form = cached_on_disk(("graph", graph.digest, (folder / CONFIG).read_bytes(), limits, runtime), best_form)
    if form == FLOAT:
        logger.info("The model in %s loses too much in 8 bits, so it runs in float32, which is slower.", folder)
    if form in (INT8, FLOAT) and (graph := built(form)):
        return CheckedGraph(graph, form, folder)
    run = stock()
    logger.warning("We have no ONNX graph that agrees with the model in %s, so it runs in torch, more slowly.", folder)
    return CheckedGraph(run, STOCK, folder)


def _sample_photos(side: int) -> list[np.ndarray]:
    """Return the two photos that come with scikit-learn, and a close crop of each."""
    from sklearn.datasets import load_sample_images

    wholes = [Image.fromarray(each) for each in load_sample_images().images]
    crops = [each.crop((100, 150, 300, 350)) for each in wholes]
    return [np.asarray(each.resize((side, side), Image.Resampling.BICUBIC)) for each in wholes + crops]


def _agreement(graph: Run | None, pixels: list[np.ndarray], wanted: np.ndarray) -> float:
    """Return the mean cosine of the worst photo's tokens, or 0 if the graph does not run."""
    try:
        if graph is None or (found := graph(pixels)).shape != wanted.shape:
            return 0.0
    except Exception as error:  # ONNX Runtime's errors have no common base.
        logger.debug("A graph does not run: %r", error)
        return 0.0
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(wanted, axis=-1)
    cosines = np.nan_to_num((found * wanted).sum(axis=-1) / np.maximum(lengths, 1e-30))
    return float(cosines.reshape(len(pixels), -1).mean(axis=1).min())
