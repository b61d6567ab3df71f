import numpy as np
import pytest
from PIL import Image, ImageFilter

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, KnownClasses, Size
from rsel_backend.formats.objects.mask_paths import mask_files
from rsel_backend.formats.objects.writing import MASK_LAYOUTS
from rsel_backend.labels.masks import MaskedObjects
from tests.support.box_files import SIZE, ImageIndex
from tests.support.mask_files import DISC, EMPTY, RING, disc, objects, overlaps, picture

BOTH, NUMBERS, TOUCHING = DISC | RING, DISC + 2 * RING, disc(70, 40, 15) & ~DISC
WHITE, RED, BLUE = picture(255 * BOTH), (200, 0, 0), (0, 50, 250)
COLOURS = DISC[..., None] * RED + RING[..., None] * BLUE
NAMES, LABELMAP = "cat\ndog\n", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:200,0,0::\ndog:0,50,250::\n"
SMOOTH = Image.fromarray(np.uint8(255 * BOTH)).filter(ImageFilter.GaussianBlur(1))
NOISE = np.random.default_rng(0).integers(0, 256, (100, 200, 3))
ONE, TWO = picture(DISC), picture(RING)


@pytest.mark.parametrize(
    "data",
    [
        WHITE,
        picture(BOTH),
        picture(BOTH, dtype=bool),
        picture(65_535 * BOTH, dtype=np.uint16),
        picture(BOTH, "TIFF", dtype=np.float32),
        picture(255 * np.dstack([BOTH] * 3)),
        picture(BOTH[..., None] * RED),
        picture(np.dstack([EMPTY] * 3 + [255 * BOTH])),
        picture(np.dstack([255 + EMPTY] * 3 + [255 * BOTH])),
        picture(BOTH, palette=[0, 0, 0, *RED]),
        picture(~BOTH, palette=[255, 255, 255, 0, 0, 0]),
        picture(~BOTH, palette=[*RED, 0, 0, 0]),
        picture(SMOOTH),
        picture(255 * np.dstack([BOTH] * 3), "JPEG", quality=50),
        picture((255 * BOTH).repeat(2, 0).repeat(2, 1)),
    ],
    ids=range(15),
)
def test_two_levels_give_an_object_for_each_part(masks_in, data):
    found = masks_in({"masks/a.png": data, "masks/b.png": picture(EMPTY)}, known=KnownClasses(["cat"]))
    assert overlaps(found.labels[0], objects(cat=[DISC, RING])).min() > 0.98 and found.labels[1] == MaskedObjects()


CLASS_LAYOUTS = {
    "a list": {"masks/a.png": picture(NUMBERS), "classes.txt": NAMES},
    "a list with the background": {"a.png": picture(NUMBERS), "classes.txt": "__ignore__\n_background_\n" + NAMES},
    "numbered greys": {"masks/a.png": picture(100 * NUMBERS), "masks/classes.txt": "100 cat\n200 dog"},
    "Roboflow": {"a_mask.png": picture(NUMBERS), "_classes.csv": "Pixel Value, Class\n0, background\n1, cat\n2, dog"},
    "a spreadsheet": {"a.png": picture(NUMBERS), "_classes.csv": 'Names;;\n"Class";Value;Note\ncat;1.0;\ndog;2;x'},
    "a palette": {"gt/a.png": picture(NUMBERS, palette=[0, 0, 0, *BLUE, *RED]), "classes.txt": NAMES},
    "16 bits": {"masks/a.png": picture(NUMBERS, dtype=np.uint16), "classes.txt": NAMES},
    "a void": {"masks/a.png": picture(NUMBERS + 255 * TOUCHING), "classes.txt": NAMES},
    "CVAT": {"SegmentationClass/a.png": picture(COLOURS), "labelmap.txt": LABELMAP},
    "CamVid": {"labels/a.png": picture(COLOURS), "class_dict.csv": "name,r,g,b\ncat,200,0,0\ndog, 0, 50, 250"},
    "folders of classes": {"masks/cat/a.png": ONE, "masks/dog/a.png": TWO},
    "folders of images": {"masks/a/cat.png": ONE, "masks/a/dog_1.png": TWO},
    "names": {"masks/a_cat.png": ONE, "masks/a_dog_mask.png": TWO},
    "named folders": {"cat_masks/a.png": ONE, "dog_masks/a.png": TWO, "classes.txt": NAMES},
    "beside YOLO's boxes": {
        "images/a.jpg": ONE,
        "labels/a.txt": "0 0.5 0.5 0.1 0.1",
        "masks/a.png": picture(NUMBERS),
        "classes.txt": NAMES,
    },
}


@pytest.mark.parametrize("layout", CLASS_LAYOUTS)
def test_classes(masks_in, layout):
    found = masks_in(CLASS_LAYOUTS[layout])
    assert found.labels == {0: objects(cat=DISC, dog=RING)} and found.classes == ["cat", "dog"]
    assert "Found no mask file for 1 image, taken as not labelled" in found.warnings[-1]


def test_the_commands_classes_name_the_numbers(masks_in):
    found = masks_in({"drawn/a.png": picture(NUMBERS)}, source="drawn", known=KnownClasses(["dog", "cat"]))
    assert found.labels[0] == objects(dog=DISC, cat=RING) and "1 for 'dog', 2 for 'cat'" in found.warnings[0]


@pytest.mark.parametrize(
    "files",
    [
        {"masks/a.png": picture(300 * DISC + 7 * TOUCHING, dtype=np.uint16)},
        {"masks/a.png": picture(DISC + 2 * TOUCHING), "classes.txt": "object"},
        {"instances/a.png": picture(DISC + 2 * TOUCHING)},
        {"a/masks/9f2c.png": ONE, "a/masks/07be.png": picture(TOUCHING)},
        {"a_mask.png": ONE, "a_mask_1.png": picture(TOUCHING)},
        {
            "SegmentationClass/a.png": picture(DISC | TOUCHING),
            "SegmentationObject/a.png": picture(DISC + 2 * TOUCHING + 255 * RING),
        },
    ],
)
def test_objects_that_touch_stay_apart(masks_in, files):
    assert masks_in(files).labels[0] == objects(object=[DISC, TOUCHING])


def test_splits_and_the_images_own_folders_are_no_classes(masks_in):
    index = ImageIndex("train/good/1.jpg", "test/good/1.jpg", "test/hole/1.jpg")
    found = masks_in({"ground_truth/hole/1_mask.png": ONE, "ground_truth/train/good/1_mask.png": TWO}, index)
    assert found.labels == {0: objects(object=RING), 2: objects(object=DISC)}


def test_a_sideways_mask_is_turned_like_its_image(masks_in):
    index, exif = ImageIndex(sizes={0: Size(100, 200, 6), 1: Size(100, 200, 6)}), Image.Exif()
    exif[274] = 6
    found = masks_in({"masks/a.png": TWO, "masks/b.png": picture(RING, exif=exif)}, index)
    assert found.labels == dict.fromkeys([0, 1], objects(object=np.rot90(RING, -1)))


def test_the_smaller_of_two_objects_is_written_on_top(masks_in):
    items = [Item(1, "a.jpg", SIZE, objects(cat=disc(130, 50, 12), dog=disc(130, 50, 30)), "person", None)]
    found = masks_in(MASK_LAYOUTS["png"].files(items, [f"unused {'x' * n}" for n in range(1, 255)]))
    assert found.labels[0] == objects(cat=disc(130, 50, 12), dog=RING)


REFUSED = {
    "may be classes or single objects": {"masks/a.png": picture(NUMBERS)},
    "labelmap.txt beside the masks, with lines such as `crack:0,50,250`": {"masks/a.png": picture(COLOURS)},
    "only one value, 255, but .* has 2 classes": {"masks/a.png": WHITE, "classes.txt": NAMES},
    "line 2: 'cat:red' is unlike line 1": {"a.png": picture(COLOURS), "labelmap.txt": "dog:0,50,250\ncat:red"},
    "line 2: the value is 'one'": {"a.png": picture(NUMBERS), "_classes.csv": "value,name\none,cat\n2,dog"},
    "needs a header row": {"a.png": picture(NUMBERS), "_classes.csv": "cat\ndog"},
    "3 has no name": {"masks/a.png": picture(DISC + 3 * RING), "classes.txt": NAMES},
    "do not say which of the 2 classes": {"instances/a.png": picture(NUMBERS), "classes.txt": NAMES},
    "JPEG does not keep class numbers": {"masks/a.jpg": picture(NUMBERS, "JPEG")},
    "JPEG in colour": {"masks/a.jpg": picture(COLOURS, "JPEG")},
    "much of it is grey": {"masks/a.png": picture(NOISE[..., 0])},
    "values, and the limit is 1,000": {"masks/a.png": picture(NOISE)},
    "scattered as in a photo": {"masks/a.png": picture(NOISE[..., 0], dtype=np.uint16)},
    "more than 1,000 separate parts": {"masks/a.png": picture(np.kron(np.ones((50, 100)), [[1, 0], [0, 0]]))},
    "says 150 x 100, but the image is 200 x 100": {"masks/a.png": picture(BOTH[:, :150])},
    "cannot be read as an image": {"masks/a.png": WHITE[:100]},
    "nor any other mask is named after one of the images": {"masks/task-1-tag-cat-0.png": WHITE},
    "give different masks": {"masks/a.png": ONE, "old_masks/a.png": TWO},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_unclear_is_refused(masks_in, message):
    with pytest.raises(InputError, match=message):
        masks_in(REFUSED[message])


def test_images_are_not_their_own_masks(masks_in, tmp_path):
    with pytest.raises(InputError, match="is one of the images to label"):
        masks_in({"a.png": WHITE}, ImageIndex("a.png", folder=tmp_path / "set"))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/a.png", "images/b.png"], ["masks/a.png", "masks/crack/b.png", "masks/gone.png"]),
        (["a.jpg", "face_mask.jpg"], ["a_mask.png", "a_mask_2.png"]),
        (["x/images/x.png"], ["x/masks/1.png", "x/masks/2.png"]),
        (["with_mask/1.jpg", "with_mask/2.jpg", "bare/3.jpg"], []),
        (["labels/wine.jpg"], []),
        (["polyp_seg/images/1.jpg", "polyp_seg/images/2.jpg"], ["polyp_seg/masks/1.png", "polyp_seg/masks/2.png"]),
        (["images/images/a.jpg"], ["masks/images/a.png"]),
    ],
)
def test_masks_are_told_from_images(tmp_path, images, masks):
    assert mask_files(tmp_path, images + masks) == set(masks)


SHADED = np.add.outer(np.arange(100), np.arange(200)) // 2 + NOISE[..., 0] // 16
PHOTOS = picture(NOISE, "JPEG"), picture(SHADED, "JPEG"), picture(np.where(DISC[..., None], NOISE, 255))
MANY = picture(np.kron(np.arange(200).reshape(10, 20), np.ones((10, 10))), dtype=np.uint16)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["bottle_label/001.jpg", "bottle_cap/001.jpg"], []),
        (["with_mask/1.jpg", "without_mask/1.jpg", "other/1.jpg"], []),
        (["tumor_seg/1.jpg", "tumor_seg/2.jpg", "healthy/1.jpg"], []),
        (["box1.jpg", "box1_label.jpg"], ["box1_mask.jpg"]),
        (["polyp_seg/1.jpg"], ["polyp_seg/masks/1.png"]),
    ],
)
def test_pixels_decide_where_names_mislead(tmp_path, images, masks):
    for number, pair in enumerate(zip(PHOTOS, (picture(255 * BOTH, "JPEG"), picture(SMOOTH), MANY), strict=True)):
        for paths, data in zip((images, masks), pair, strict=True):
            for file in (tmp_path / str(number) / path for path in paths):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        assert mask_files(tmp_path / str(number), images + masks) == set(masks)


def test_a_border_in_a_folder_of_one_class_is_no_object(masks_in):
    found = masks_in({"masks/cat/a.png": picture(BOTH + 255 * TOUCHING)})
    assert found.labels[0] == objects(cat=[DISC, RING]) and "the value 255 for background" in found.warnings[-1]


@pytest.mark.parametrize("names", [("#1", "nut"), ("10 cent", "20 cent"), ("3 4 mm", "a: 1,2,3"), ("void", ", bg")])
def test_our_own_export_keeps_any_class_name(masks_in, names):
    drawn = objects(**dict(zip(names, (DISC, RING), strict=True)))
    found = masks_in(MASK_LAYOUTS["png"].files([Item(1, "a.jpg", SIZE, drawn, "person", None)], names))
    assert found.labels[0] == drawn and found.classes == list(names)
