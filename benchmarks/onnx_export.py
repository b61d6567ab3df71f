"""Compare our ONNX graphs with those that `torch.onnx.export` and ONNX Runtime's own tools make of the same models.

    pip install onnxscript
    python benchmarks/onnx_export.py FOLDER

It prints processor time on one thread, and the graphs take turns on each image, so a busy machine matters little.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.detection.network import DetectionHead
from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.checkpoints.torch_model import load_stock
from rsel_backend.encoders.graphs.dinov2_graph import dinov2_features
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.graphs.siglip_graph import siglip_tower
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD, PRESETS
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.media.folders import find_images

N_IMAGES = 8


class Pooled(torch.nn.Module):
    def __init__(self, model, mean, deviation):
        super().__init__()
        self.model, self.mean, self.deviation = model, torch.tensor(mean), torch.tensor(deviation)

    def forward(self, image):
        return self.model(((image / 255 - self.mean) / self.deviation).permute(0, 3, 1, 2)).pooler_output


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def exported(model, example):
    """Export, optimise and quantise the model. Weights get 7 bits and a scale for each channel, as in our graphs."""
    with TemporaryDirectory() as folder:
        file = str(Path(folder, "model.onnx"))
        torch.onnx.export(model, (example,), file, input_names=["image"], external_data=False, verbose=False)
        n_heads, width = model.model.config.num_attention_heads, model.model.config.hidden_size
        optimize_model(file, "vit", n_heads, width, opt_level=0).save_model_to_file(file)
        options = {"DefaultTensorType": 1}
        how = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True, "extra_options": options}
        quantize_dynamic(file, file, **how)
        session = one_core_session(Path(file))
    return lambda pixels: session.run(None, {"image": np.stack(pixels)})[0]


def compare(name, stock, build_ours, side, images):
    pixels = [np.array(image.resize((side, side), Image.Resampling.BICUBIC)) for image in images]
    with torch.no_grad():
        wanted = normalise(stock(torch.from_numpy(np.stack(pixels))).numpy())
    build_ours()  # The first build also checks the graph against torch.
    built = {"ours": timed(build_ours), "exported": timed(lambda: exported(stock, torch.from_numpy(pixels[0])[None]))}
    runs = {kind: [] for kind in built}
    for each in [pixels[0], *pixels]:  # The first run warms up.
        for kind, (run, _) in built.items():
            runs[kind].append(timed(lambda run=run, each=each: run([each])[0]))
    for kind, (_, build_seconds) in built.items():
        features, seconds = zip(*runs[kind][1:], strict=True)
        cosines = (normalise(np.stack(features)) * wanted).sum(axis=1)
        print(
            f"{name}, {kind}: built in {build_seconds:.1f} s; {1000 * np.median(seconds):.0f} ms an image; "
            f"cosine to float32 {cosines.mean():.3f}, at worst {cosines.min():.3f}",
            flush=True,
        )


def main(folder):
    torch.set_num_threads(1)
    names = find_images(folder)
    images = [Image.open(folder / name).convert("RGB") for name in names[:: max(1, len(names) // N_IMAGES)][:N_IMAGES]]
    preset = PRESETS["balanced"]
    dinov2, siglip = model_folder(preset.model), model_folder(MediaSettings().text_model)
    stock = Pooled(load_stock("AutoModel", dinov2), IMAGENET_MEAN, IMAGENET_STD).eval()
    compare("DINOv2", stock, lambda: dinov2_features(dinov2, preset.side).run, preset.side, images)
    stock = Pooled(load_stock("SiglipVisionModel", siglip), [0.5] * 3, [0.5] * 3).eval()
    compare("SigLIP", stock, lambda: siglip_tower(siglip).run, 224, images)
    head, inputs = DetectionHead(1152, 3).eval(), (torch.zeros(1, 16, 31, 1152), torch.zeros(1, 128, 248, 3))
    shapes = [{1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}] * 2
    _, seconds = timed(lambda: torch.onnx.export(head, inputs, dynamic_shapes=shapes, verbose=False))
    print(f"One of the detector's two heads: exported in {seconds:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
