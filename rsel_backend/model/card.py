"""Write the model card in Markdown. Names that come from users are escaped."""

import re
from pathlib import Path

from rsel_backend.core.intervals import Share
from rsel_backend.model.description import GRAPH, Accuracy, BaseEncoder, Description
from rsel_backend.model.folder import READER
from rsel_backend.model.running import SHRUNK_SIZE
from rsel_backend.text import count

_LICENCES = {
    r"facebook/dinov2-(with-registers-)?(small|base|large|giant)": "Apache-2.0",
    r"google/siglip2?-.*": "Apache-2.0",
}
_ORIGINS = {
    "person": "people's labels",
    "sheet": "people's verdicts on sheets",
    "imported": "imported labels",
    "accepted": "accepted labels",
    "pre-label": "pre-labels, which no person has checked",
}
SAMPLES = {
    "random": "They were a random sample.",
    "picks": "They were not a random sample: most were picked as hard cases, so it should do better on usual images.",
    "unknown": "They are not known to be a random sample, so it may do better or worse on usual images.",
}
_USAGE = f"""```python
import json, numpy, onnxruntime
from {Path(READER).stem} import read_image

classes = json.load(open("model.json", encoding="utf-8"))["classes"]
model = onnxruntime.InferenceSession("{GRAPH}")
names = [each.name for each in model.get_outputs()]
least_side = None if "boxes" in names else {SHRUNK_SIZE}  # A large JPEG is decoded at a part of its size.
image = numpy.asarray(read_image(open("photo.jpg", "rb").read(), least_side))
found = dict(zip(names, model.run(None, {{"image": image[None]}})))
print([classes[at] for at in (found["classes"][0] if "boxes" in found else found["chosen"][0].nonzero()[0])])
```"""


def base_encoder(name: str) -> BaseEncoder:
    """Only a folder's name is recorded, because its path on this machine is private."""
    licence = next((own for pattern, own in _LICENCES.items() if re.fullmatch(pattern, name)), None)
    return BaseEncoder(name=Path(name).name if Path(name).is_dir() else name, licence=licence)


def card(model: Description, outputs: str) -> str:
    """`outputs` describes the graph's input and outputs."""
    origins = "; ".join(f"{n:,} {_ORIGINS[origin]}" for origin, n in model.trained_on.items())
    bases = ", and ".join(
        f"{_escaped(each.name)} ({each.licence or 'see its source for the licence'})" for each in model.encoders
    )
    cores = count(model.n_cores or 1, "CPU core")
    operators = f"the standard operators of opset {model.opset}" if model.opset else "8-bit operators of ONNX Runtime"
    lines = [
        f"# A model of {model.kind} for {_escaped(model.source)}",
        "",
        f"- **Learnt from:** {origins}.",
        f"- **Built on:** {bases}.",
        f"- **Format:** ONNX, with {operators}.",
        f"- **Speed:** {model.images_per_second or 0:.3g} images a second on {cores}, where it was trained.",
        f"- **Accuracy:** {headline(model)}",
        *(f"- **Note:** {_escaped(each)}" for each in model.caveats),
        "",
        "*Recall* is the share of a class's held-out cases that the model gave it to. *Precision* is the share of its",
        "answers with that class that were right. Each has its 95% interval, and its number of cases.",
        "Where an image has several objects, the interval allows for their being right or wrong together.",
        "",
        "| Class | Labels learnt | Recall | Precision |",
        "|---|---|---|---|",
        *(
            f"| {_escaped(each.label)} | {each.n_labels:,} | {_cell(each.recall)} | {_cell(each.precision)} |"
            for each in model.by_class
        ),
        "",
        "## Running it",
        "",
        "Run this in the model's folder. It needs only `onnxruntime`, `numpy` and `pillow`. TIFFs and 16-bit colour",
        "PNGs also need `tifffile` and `imagecodecs`, and HEIC needs `pi-heif`.",
        "",
        _USAGE,
        "",
        outputs,
    ]
    return "\n".join(lines) + "\n"


def headline(model: Description) -> str:
    if (found := model.accuracy) is None:
        return "Not measured, since no label of people's was held out."
    standard = "".join(f", at {name.replace('iou', 'IoU')} {value:g}" for name, value in model.standard.items())
    rest = f", and is right on {own.span} of the other {own.n:,}" if (own := found.right_if_answered) else ""
    answered = found.answered
    abstains = Share(answered.n, 1 - answered.value, 1 - answered.high, 1 - answered.low)
    return (
        f"{found.right.span} of {count(found.right.n, 'image')} wholly right{standard}, by people's labels that it "
        f"did not learn from. {SAMPLES[found.sample]} It abstains on {abstains.span} of them{rest}."
        f"{_recall_and_precision(found, model.kind) if model.thresholds is not None else ''}{_settled(found)}"
    )


def _settled(found: Accuracy) -> str:
    if found.n_settled is None:
        return ""
    if found.n_settled == found.right.n:
        return " Every label that it was measured on is settled, by two blind looks or by a reviewer."
    return (
        f" Of the labels that it was measured on, {found.n_settled:,} of {found.right.n:,} are known to be settled, by "
        "two blind looks or by a reviewer. A slip in an unsettled one counts as the model's error."
    )


def _recall_and_precision(found: Accuracy, kind: str) -> str:
    """Give the recall and precision too, because few images are wholly right when each has many tags or boxes."""
    given = f", and the precision is {found.precision}" if found.precision else ""
    return f" For single {kind}, the recall is {found.recall}{given}." if found.recall else ""


def _cell(share: Share | None) -> str:
    return str(share) if share else "not measured"


def _escaped(name: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$!#@:]", r"\\\g<0>", " ".join(name.split()))
