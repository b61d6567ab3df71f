import json
import tracemalloc
from base64 import b64encode
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.runs import as_rle, from_runs
from rsel_backend.formats.objects.writing import MASK_LAYOUTS
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.labels.objects import Objects
from tests.support.box_files import SIZE, ImageIndex, box, coco, image
from tests.support.mask_files import DISC, EMPTY, RING, disc, objects, overlaps, picture, rle

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # from pycocotools

TRIANGLE = [20.3, 10, 120, 30.6, 50, 90]
HARD = objects(cat=[RING, DISC | disc(185, 20, 10)], dog=disc(80, 100, 20))


def runs_of(values):
    return [0] * int(values[0]) + [len(list(run)) for _, run in groupby(values)]


def labelme(*shapes):
    listed = [{"label": "cat", "shape_type": kind, "points": points} | dict(*more) for kind, points, *more in shapes]
    return {"a.json": {"shapes": listed, "imagePath": "a.jpg", "imageWidth": 200, "imageHeight": 100}}


def cvat(shapes):
    return {"a.xml": f'<annotations><image name="a.jpg" width="200" height="100">{shapes}</image></annotations>'}


def segmented(*found, **keys):
    return coco(boxes=[box(segmentation=each, **keys) for each in found])


def written(layout, answer=HARD, size=SIZE, origin="person"):
    items = [Item(1, "a.jpg", size, answer, origin, 0.5), Item(2, "b.jpg", SIZE, MaskedObjects(), "person", None)]
    return MASK_LAYOUTS[layout].files(items, ["cat", "dog"])


def loaded(tmp_path, files):
    (file := tmp_path / "judged.json").write_bytes(files["annotations.json"])
    return COCO(file)


def test_runs_are_those_of_pycocotools():
    rng = np.random.default_rng(0)
    for share in np.tile([0.02, 0.3, 0.9, 1], 25):
        pixels = rng.random(rng.integers(1, 9, 2)) < share
        mask = from_runs(np.array(runs_of(pixels.T.ravel())), pixels.shape[::-1])
        assert mask == Mask.of(pixels)
        assert mask is None or as_rle(mask) == rle(pixels)
    assert from_runs(np.array([1, 0, 1, 1, 0, 1, 2, 0]), (3, 2)) == Mask.of(np.array([[0, 1, 0], [0, 1, 0]]))


@pytest.mark.parametrize(
    "segmentation",
    [
        rle(RING),
        {"size": [100, 200], "counts": runs_of(RING.T.ravel())},
        [TRIANGLE],
        [TRIANGLE, [150, 20, 230, 40, 160, 120.5]],
    ],
)
def test_coco_is_read_as_pycocotools_reads_it(masks_in, tmp_path, segmentation):
    found = masks_in(segmented(segmentation, id=1, bbox=None))
    judge = COCO(tmp_path / "set/c.json")
    assert found.labels == {0: objects(cat=judge.annToMask(judge.anns[1]))} and not found.warnings


@pytest.mark.parametrize(("layout", "least"), [("coco", 1), ("coco-polygons", 0.93)])
def test_pycocotools_reads_ours(tmp_path, layout, least):
    ours, exact = loaded(tmp_path, written(layout)), loaded(tmp_path, written("coco"))
    for record, (_, mask) in zip(ours.anns.values(), HARD.instances, strict=True):
        pixels = ours.annToMask(record).astype(bool)
        assert (pixels & mask.pixels).sum() / (pixels | mask.pixels).sum() >= least
        assert record["area"] == mask.pixels.sum() and isinstance(record["segmentation"], list) == (least < 1)
        assert tuple(record["bbox"]) == (mask.left, mask.top, *mask.crop.shape[::-1])
    scoring = COCOeval(exact, ours, "segm")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[2] == pytest.approx(1)


@pytest.mark.parametrize(("layout", "least"), [("coco", 1), ("png", 1), ("coco-polygons", 0.93), ("yolo", 0.93)])
def test_our_files_read_back(masks_in, layout, least):
    found = masks_in(written(layout))
    assert overlaps(found.labels[0], HARD).min() >= least - 1e-9
    assert found.labels[1] == MaskedObjects() and found.classes == ["cat", "dog"]


@pytest.mark.parametrize("layout", ["coco", "coco-polygons"])
def test_crowds_unknown_classes_and_origins_read_back(masks_in, layout):
    answer = MaskedObjects.of([], ["dog"], objects(dog=RING).instances)
    found = masks_in(written(layout, answer, origin="accepted"))
    assert found.accepted == {0: (answer, 0.5)} and list(found.labels) == [1]


def test_a_models_scores_read_back(masks_in):
    files = written("coco", replace(HARD, scores=(0.25, 0.5, 0.75)), origin="pre-label")
    assert masks_in(files, of_model=True).labels[0].scores == (0.25, 0.5, 0.75)
    assert list(masks_in(files).labels) == [1]


@pytest.mark.parametrize("layout", ["coco", "coco-polygons", "yolo"])
def test_masks_serve_as_boxes(read, layout):
    assert Objects.parse(read(written(layout)).labels[0]).bounds == pytest.approx(HARD.bounds, abs=0.011)


def test_a_mask_is_written_at_its_images_size(tmp_path):
    ours = loaded(tmp_path, written("coco", objects(cat=[DISC, disc(100.5, 50.5, 0.5)]), Size(20, 10)))
    assert [ours.annToMask(each).shape for each in ours.anns.values()] == [(10, 20)] * 2


def test_labelme(masks_in):
    patch = {"mask": b64encode(picture(RING[20:80, 100:160])).decode()}
    square = EMPTY.copy()
    square[80:90, 10:30] = square[5:10, 180:190] = True
    found = masks_in(
        labelme(
            ("circle", [[40, 40], [65, 40]]),
            ("mask", [[100, 20], [159, 79]], patch),
            ("rectangle", [[30, 90], [10, 80]], {"group_id": 1}),
            ("polygon", [[180, 5], [190, 5], [190, 10], [180, 10]], {"group_id": 1}),
        )
    )
    assert overlaps(found.labels[0], objects(cat=[DISC, RING, square])).min() > 0.98
    assert found.warnings[-1].startswith("Filled 1 rectangle")


def test_cvat(masks_in):
    runs = ", ".join(map(str, runs_of(RING[20:80, 100:160].ravel())))
    shapes = (
        f'<mask label="cat" rle="{runs}" left="100" top="20" width="60" height="60" group_id="1"/>'
        '<box label="cat" xtl="100" ytl="20" xbr="160" ybr="80" group_id="1"/>'
        '<ellipse label="dog" cx="40" cy="40" rx="25" ry="25" rotation="30"/>'
    )
    assert overlaps(masks_in(cvat(shapes)).labels[0], objects(cat=RING, dog=DISC)) == pytest.approx([1, 1], abs=0.02)


@pytest.mark.parametrize(
    "files",
    [
        coco(),
        segmented([]),
        segmented([[20, 20, 100, 20, 100, 80, 20, 80, 20, 20]]),
        {"a.txt": "0 0.3 0.5 0.4 0.6"},
        {"a.txt": "0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5"},
        labelme(("rectangle", [[20, 20], [100, 80]])),
        cvat('<box label="cat" xtl="20" ytl="20" xbr="100" ybr="80" rotation="20"/>'),
        {
            "a.xml": "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax>"
            "<ymax>9</ymax></bndbox></object></annotation>"
        },
    ],
)
@pytest.mark.parametrize("of_model", [False, True])
def test_boxes_never_become_masks(masks_in, files, of_model):
    with pytest.raises(InputError, match=r"has only boxes.*rsel outline"):
        masks_in(files, of_model=of_model)


def test_a_box_among_masks_leaves_its_class_unknown(masks_in):
    found = masks_in(coco(boxes=[box(segmentation=rle(DISC)), box(category_id=2)]))
    assert found.labels[0] == replace(objects(cat=DISC), unknown={"dog"}) and "rsel outline" in found.warnings[0]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_masks_of_the_stored_pixels_are_turned(masks_in, orientation):
    stored = Image.fromarray(RING | DISC)
    stored.getexif()[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    # The second image is sideways, which shows that the tool ignores the tag.
    index = ImageIndex(sizes={0: Size(*upright.shape[::-1], orientation), 1: Size(100, 200, 6)})
    listed = [box(image_id=number, segmentation=rle(RING | DISC)) for number in (1, 2)]
    found = masks_in(coco([image(), image(id=2, file_name="b.jpg")], listed), index)
    assert found.labels[0] == objects(cat=upright)


def test_upright_runs_outrank_a_sideways_stated_size(masks_in):
    found = masks_in(segmented(rle(RING.T)), ImageIndex(sizes={0: Size(100, 200, 6)}))
    assert found.labels[0] == objects(cat=RING.T)


def test_a_mask_of_another_scale_is_scaled(masks_in):
    assert masks_in(segmented(rle(RING.repeat(2, 0).repeat(2, 1)))).labels[0] == objects(cat=RING)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (segmented(rle(RING[:, :150])), "a mask is 150 x 100, but its image is 200 x 100"),
        (segmented({"size": [10**6, 2 * 10**6], "counts": [0, 2 * 10**12]}), "a mask is 2000000 x 1000000"),
        (segmented({"size": [7_000, 14_000], "counts": [0, 98 * 10**6]}), "a mask is 14000 x 7000"),
        (segmented({"size": [100, 200], "counts": [5, 10**9]}), "add up to 1,000,000,005"),
        (segmented({"size": [100, 200], "counts": [20_001, -1]}), "no run-length encoding"),
        (segmented({"size": [100, 200], "counts": "é"}), "no run-length encoding"),
        (segmented({"counts": "01"}), r"It must be \[height, width\]"),
        (segmented([[1, 2, 3, 4, 5]]), "A polygon must be"),
        (segmented("polygon"), "A polygon must be"),
        (labelme(("mask", [[0, 0], [9, 9]], {"mask": "abcd"})), "cannot be read as an image"),
        (cvat('<mask label="a" rle="0, 2000000000" left="0" top="0" width="40000" height="50000"/>'), "in an image"),
    ],
)
def test_broken_masks_are_refused(masks_in, files, message):
    with pytest.raises(InputError, match=message):
        masks_in(files)


def test_a_large_photo_is_never_decoded_whole(masks_in):
    size, crop = Size(5_472, 3_648), RING[20:80, 100:160]
    answer = MaskedObjects.of(masked("cat", Mask.of(crop, size[:2], (27 * n, 18 * n))) for n in range(200))
    tracemalloc.start()
    try:
        found = masks_in(files := written("coco", answer, size), ImageIndex(sizes={0: size}))
        assert tracemalloc.get_traced_memory()[1] < size.width * size.height / 4
    finally:
        tracemalloc.stop()
    assert found.labels[0] == answer and len(json.loads(files["annotations.json"])["annotations"]) == 200
