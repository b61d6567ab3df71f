"""Save an image so that any loader reads the pixels that annotators saw.

Ultralytics skips GIF, PPM, TGA and ICO files, keeps only the high byte of a 16-bit value, drops transparency, and
overwrites a JPEG that has bytes after its end. Loaders also differ on which EXIF orientations they apply.
"""

import io

from PIL import ExifTags, Image

from rsel_backend.media.decoding import FULL_SIZE, decode_image, suffix_of

_JPEG_END, _PNG_DEPTH_AT = b"\xff\xd9", 24


def is_plain(data: bytes) -> bool:
    """Whether it is an opaque, upright, still JPEG, PNG or WebP of 8-bit grey or RGB values."""
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP"]) as image:
            if image.format in ("JPEG", "MPO"):
                sound = data.endswith(_JPEG_END)
            else:
                sound = not getattr(image, "is_animated", False) and (image.format != "PNG" or data[_PNG_DEPTH_AT] == 8)
            upright = image.getexif().get(ExifTags.Base.Orientation, 1) in (0, 1)
            return sound and upright and image.mode in ("L", "RGB") and not image.has_transparency_data
    except Exception:  # Decoders raise many kinds. `as_plain` reports a file that is really damaged.
        return False


def as_plain(data: bytes) -> bytes:
    """Save it as a PNG, or as a JPEG if it is a photo, which would grow tenfold. May raise `UnreadableImage`."""
    image, saved = decode_image(data, FULL_SIZE), io.BytesIO()
    if suffix_of(data) in (".jpg", ".heic"):
        image.save(saved, "JPEG", quality=98, subsampling=0)
    else:
        image.save(saved, "PNG")
    return saved.getvalue()
