"""`rsel predict`."""

from functools import partial

from rsel_backend.cli.folder_flags import PredictFlags
from rsel_backend.cli.inputs import images_to_label
from rsel_backend.cli.text import note, print_files
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.safe_names import check_new_file
from rsel_backend.kinds.registry import KINDS
from rsel_backend.model.description import GRAPH, read_description
from rsel_backend.model.running import predict_images
from rsel_backend.text import count, csv_bytes


def predict(flags: PredictFlags) -> None:
    model, images = flags.model.parent if flags.model.name == GRAPH else flags.model, flags.images
    name = read_description(model).kind
    if (kind := next((each for each in KINDS if each.name == name), None)) is None:
        raise InputError(f"the model is of {name!r}, which this release does not know: upgrade rsel-backend")
    answer = partial(kind.learner_type.trainer.answer, kind.form_type.answer)
    if output := flags.output:
        check_new_file(output, flags.force)
    write = partial(write_bytes, output) if output else lambda data: print_files([data])
    folder, paths = (images.parent, [images.name]) if images.is_file() else (images, images_to_label(images, kind))
    result = predict_images(model, [folder / path for path in paths], shrink=flags.shrink)
    for file, reason in result.failures.items():
        note(f"Left out {file}: {reason}")
    if not result.predictions:
        raise InputError(f"none of the {count(len(paths), 'image')} in {images} can be read")
    found = [(path, each) for path in paths if (each := result.predictions.get(folder / path))]
    if n_abstained := sum(each.abstains for _, each in found):
        note(f"It abstains on {n_abstained:,} of {count(len(found), 'image')}, which are uncertain or novel.")
    if layout := next(iter(kind.files.layouts.values()), None):
        items = [
            Item(number, path, Size(*each.size), answer(each), "pre-label", round(each.confidence, 4))
            for number, (path, each) in enumerate(found, 1)
        ]
        write(b"".join(layout.files(items, result.classes).values()))
        return
    header = ["path", "label", "origin", "confidence", "novelty", "abstain"]
    if flags.probabilities:
        header += [f"p({name})" for name in result.classes]
    rows = []
    for path, each in found:
        scores = round(each.confidence, 4), round(each.novelty or 0, 4), int(each.abstains)
        probabilities = each.probabilities.astype(float).round(6).tolist() if flags.probabilities else []
        rows.append([path, answer(each).text, "pre-label", *scores, *probabilities])
    write(csv_bytes(header, rows))
