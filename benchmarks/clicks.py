"""From a click to its mask, beside SAM 2.1 in stock transformers encoding at each click; and how good the masks are.

Each set holds images/ and COCO's masks.json. Clicks are drawn near the middle of true objects. Times are processor
time, with loading left out, and ours includes reading the encoding from disk.
"""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pools import print_header, print_row
from pycocotools.coco import COCO
from transformers import Sam2Model

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.prompting import Prompt, Prompter, encodings
from rsel_backend.prompting.clicks import simulated_click

OBJECTS_PER_IMAGE, CLICKS_PER_IMAGE = 20, 4


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("sets", nargs="+", type=Path)
    options.add_argument("--labels", type=int, default=10, help="images to learn the preference from")
    options.add_argument("--images", type=int, default=12, help="others, to score")
    options.add_argument("--stock", type=int, default=1, help="how many clicks to time the stock model on")
    options.add_argument("--seed", type=int, default=1)
    arguments = options.parse_args()
    encodings.N_IN_MEMORY = 0
    stock = Sam2Model.from_pretrained(model_folder(MediaSettings().prompt_model)).eval()
    times = ["Stock, s", "Click, s", "Speed", "Encoding for clicks, s", "For boxes, s", "Box, s"]
    print_header(["", *times, "IoU from a click", "With labels", "From the box"])
    for folder in arguments.sets:
        rng = np.random.default_rng(arguments.seed)
        images = read_set(folder, arguments.labels + arguments.images, rng)
        with tempfile.TemporaryDirectory() as data_dir:
            settings = MediaSettings(data_dir=data_dir)
            tested = dict(list(images.items())[arguments.labels :])
            for_clicks, click, ious = measure_clicks(Prompter(settings), images, tested, rng)
            for_boxes, box, box_iou = measure_boxes(Prompter(settings, for_boxes=True), tested, rng)
        firsts = [(file, objects.instances[0].shape) for file, objects in tested.items()][: arguments.stock]
        slow = np.median([timed(stock_mask, stock, file, simulated_click(mask, rng))[0] for file, mask in firsts])
        figures = f"{slow:.1f}", f"{click:.3f}", f"{slow / click:.0f}x", f"{for_clicks:.1f}", f"{for_boxes:.1f}"
        print_row([folder.name, *figures, f"{box:.3f}", *(f"{100 * each:.1f}" for each in (*ious, box_iou))])


def read_set(folder: Path, n_images: int, rng: np.random.Generator) -> dict[Path, MaskedObjects]:
    with redirect_stdout(None):
        coco = COCO(folder / "masks.json")
    return {
        folder / "images" / coco.imgs[image]["file_name"]: MaskedObjects.of(
            masked(str(each["category_id"]), Mask.of(coco.annToMask(each) > 0)) for each in coco.imgToAnns[image]
        )
        for image in rng.permutation(sorted(coco.imgToAnns))[:n_images].tolist()
    }


def measure_clicks(prompter: Prompter, images: dict, tested: dict, rng: np.random.Generator) -> tuple:
    """The seconds of an encoding and of a click, and the mean IoU without and with the other images' labels."""
    contents, encoding = encode_all(prompter, images)
    preference = prompter.learn({contents[file]: images[file] for file in images.keys() - tested})
    seconds, ious = [], []
    for file, objects in tested.items():
        for at in np.resize(rng.permutation(objects.n_parts), CLICKS_PER_IMAGE):
            label, truth = objects.instances[at]
            click = simulated_click(truth, rng)
            taken, learnt = timed(prompter.mask, contents[file], click, label, preference)
            seconds.append(taken)
            ious.append([iou(prompter.mask(contents[file], click, label), truth), iou(learnt, truth)])
    return encoding, np.median(seconds), np.mean(ious, axis=0)


def measure_boxes(prompter: Prompter, images: dict, rng: np.random.Generator) -> tuple[float, float, float]:
    """The seconds of an encoding and of a box, and the mean IoU."""
    contents, encoding = encode_all(prompter, images)
    seconds, ious = 0.0, []
    for file, objects in images.items():
        truths = [objects.instances[at].shape for at in rng.permutation(objects.n_parts)[:OBJECTS_PER_IMAGE]]
        taken, masks = timed(prompter.masks, contents[file], [Prompt(box=each.bounds) for each in truths])
        seconds += taken
        ious += map(iou, masks, truths)
    return encoding, seconds / len(ious), float(np.mean(ious))


def encode_all(prompter: Prompter, images: dict) -> tuple[dict[Path, bytes], float]:
    contents = {file: digest(file.read_bytes()) for file in images}
    return contents, np.median([timed(prompter.encode, contents[file], file.read_bytes())[0] for file in images])


@torch.inference_mode()
def stock_mask(model: Sam2Model, file: Path, click: Prompt) -> np.ndarray:
    """The library's processor needs torchvision, so its resizing and scaling are done here."""
    image, side = Image.open(file).convert("RGB"), model.config.prompt_encoder_config.image_size
    pixels = (np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    point = torch.tensor(click.points[0][:2]).view(1, 1, 1, 2) * side
    output = model(pixel_values=torch.from_numpy(pixels).float().permute(2, 0, 1)[None], input_points=point)
    best = output.pred_masks[:, :, output.iou_scores.argmax()]
    return torch.nn.functional.interpolate(best, image.size[::-1], mode="bilinear")[0, 0].numpy() > 0


def timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def iou(mask: Mask | None, truth: Mask) -> float:
    shared = Mask.intersections([mask], [truth])[0, 0] if mask else 0
    return shared and shared / (mask.area + truth.area - shared)


if __name__ == "__main__":
    main()
