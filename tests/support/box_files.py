"""Small label files of boxes, about a cat and a dog in an image of 200 x 100."""

from pathlib import Path

from rsel_backend.errors import UnreadableImage
from rsel_backend.formats.layout import Size
from rsel_backend.formats.path_finder import PathFinder
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects

SIZE = Size(200, 100)
CAT, DOG = boxed("cat", 0.1, 0.2, 0.5, 0.8), boxed("dog", 0.5, 0.0, 1.0, 0.5)
CAT_LINE, DOG_LINE, NAMES = "0 0.3 0.5 0.4 0.6\n", "1 0.75 0.25 0.5 0.5\n", "cat\ndog\n"
ONE_CAT = {0: Objects.of([CAT]).text}


class ImageIndex:
    """A size of None is an image that cannot be read."""

    def __init__(self, *paths, sizes=None, folder=None):
        self.paths, self.sizes = list(paths or ("a.jpg", "b.jpg")), sizes or {}
        self.finder = PathFinder(self.paths, folder, Path())

    def size(self, position):
        if not (size := self.sizes.get(position, SIZE)):
            raise UnreadableImage("it is cut short")
        return size


def image(**changes):
    return {"id": 1, "file_name": "a.jpg", "width": 200, "height": 100} | changes


def box(**changes):
    return {"image_id": 1, "category_id": 1, "bbox": [20, 20, 80, 60]} | changes


def coco(images=None, boxes=None, **rest):
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    found = {
        "images": images or [image()],
        "categories": categories,
        "annotations": [box()] if boxes is None else boxes,
    }
    return {"c.json": found | rest}


def voc(corners=(21, 21, 100, 80), name="a.jpg", size=(200, 100), inside="", beside=""):
    edges = "".join(f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
    return (
        f"<annotation><filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"{beside}<object>{inside}<name>cat</name><bndbox>{edges}</bndbox></object></annotation>"
    )


def yolo(line, names=NAMES):
    return {"labels/a.txt": line, "classes.txt": names}


def drawn(found, position=0):
    return Objects.from_text(found.labels[position])
