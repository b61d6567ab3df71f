import json

import pytest

from rsel_backend.formats.objects.reading import read_boxes, read_masks
from tests.support.box_files import ImageIndex


def write(folder, files):
    for path, content in files.items():
        (file := folder / path).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict | list) else content
        file.write_bytes(text.encode() if isinstance(text, str) else text)


@pytest.fixture
def masks_in(tmp_path):
    """Write the files, and read `source` among them for masks."""

    def run(files, index=None, source="", **options):
        write(tmp_path / "set", files)
        return read_masks(tmp_path / "set" / source, index or ImageIndex(), **options)

    return run


@pytest.fixture
def read(tmp_path):
    """Write the files, and read `source` among them."""

    def run(files, index=None, source="", **options):
        write(tmp_path / "set", files)
        given = read_boxes(tmp_path / "set" / source, index or ImageIndex(), **options)
        # The stored text also holds the scores and the image's size, which answers are not compared by.
        return given._replace(
            labels={position: answer.text for position, answer in given.labels.items()},
            accepted={position: (answer.text, sure) for position, (answer, sure) in given.accepted.items()},
        )

    return run
