"""Write a model's folder so that its files appear only once they are all complete."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.model.description import CARD, DESCRIPTION, GRAPH

READER = "rsel_pixels.py"  # a copy of `media/pixels.py`, so that the model gets the same pixels wherever it runs
FILES = (GRAPH, DESCRIPTION, CARD, READER)
# A model of classes or tags also has its tuned encoder, as a checkpoint of `transformers`.
ENCODER, ENCODER_FILES = "tuned-encoder", ("config.json", "model.safetensors", "preprocessor_config.json")


def model_files(folder: Path) -> list[Path]:
    """Return the files that every model must have, and those of the tuned encoder that are there."""
    optional = (folder / ENCODER / name for name in ENCODER_FILES)
    return [*(folder / name for name in FILES), *filter(Path.exists, optional)]


def write_encoder(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / ENCODER).mkdir(exist_ok=True)
        write_bytes(folder / ENCODER / name, data)


def copy_model(source: Path, output: Path) -> None:
    for file in model_files(source):
        shutil.copyfile(file, _place(file, source, output))


@contextmanager
def replacing(output: Path, force: bool) -> Iterator[Path]:
    """Yield an empty folder to fill. Other files in `output` are left alone."""
    parent = output.resolve().parent
    if not parent.is_dir() or output.is_file():
        raise InputError(f"cannot write {output}: give the name of a folder, within one that exists")
    if (encoder := output / ENCODER).is_symlink() or encoder.is_file():
        raise InputError(f"{encoder} is in the way of the model's own folder: move it, or give another --output")
    if not force and any(file.exists() for file in model_files(output)):
        raise InputError(f"{output} already holds a model: give --force to replace it, or another --output")
    with TemporaryDirectory(prefix=".partial-", dir=output if output.is_dir() else parent) as partial:
        yield Path(partial)
        written = [file.replace(_place(file, Path(partial), output)) for file in model_files(Path(partial))]
    for earlier in set(model_files(output)).difference(written):
        earlier.unlink()
    with suppress(OSError):  # It goes only if it is empty.
        encoder.rmdir()


def _place(file: Path, source: Path, output: Path) -> Path:
    (place := output / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
    return place
