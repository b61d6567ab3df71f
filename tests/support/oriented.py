"""One picture, saved with an orientation in each of the places where programs write one."""

import zlib

import imagecodecs
import numpy as np
from PIL import Image

from tests.support.data import encoded

# Its four quarters differ, and its sides too, so that no two orientations look alike.
PICTURE = Image.fromarray(
    np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]], np.uint8).repeat(16, 0).repeat(24, 1)
)


def exif(orientation):
    (tags := Image.Exif())[274] = orientation
    return tags.tobytes()


def other_exif():
    (tags := Image.Exif())[271] = "A camera"
    return tags.tobytes()


def xmp(orientation):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="{orientation}"/>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png(before=b"", after=b"", data=None):
    """With chunks before the pixel data, and after it."""
    data = data or encoded(PICTURE, "PNG")
    return data[:33] + before + data[33:-12] + after + data[-12:]


def exif_chunk(orientation):
    return chunk(b"eXIf", exif(orientation)[6:])


def raw_profile(orientation):
    return f"\nexif\n{len(exif(orientation)):8}\n{exif(orientation).hex()}\n".encode()


def deep_png():
    return bytes(imagecodecs.png_encode(np.asarray(PICTURE).astype(np.uint16) * 257))


def jpeg(*segments):
    data = encoded(PICTURE, "JPEG")
    return data[:2] + b"".join(b"\xff\xe1" + (len(each) + 2).to_bytes(2) + each for each in segments) + data[2:]


def typed_exif(orientation, kind):
    """`kind` is the tag's type: 3 for the 16-bit integer that the standard asks for, and 4 for one of 32 bits."""
    return b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01" + bytes([kind, 0, 1, 0, 0, 0, orientation, 0, 0, 0]) + bytes(4)


def avif_with_exif_alone(orientation):
    """Pillow would move the orientation out of the EXIF, to AVIF's own properties, so it is written in afterwards."""
    (tags := Image.Exif())[277] = orientation
    data = encoded(PICTURE, "AVIF", exif=tags.tobytes())
    assert tags.tobytes()[6:] in data
    return data.replace(tags.tobytes()[6:], exif(orientation)[6:])


def gif_with_xmp(orientation):
    trailer = b"\x01" + bytes(range(255, -1, -1)) + b"\0"
    return encoded(PICTURE, "GIF")[:-1] + b"\x21\xff\x0bXMP DataXMP" + xmp(orientation) + trailer + b";"


def ico(orientation):
    data = png(exif_chunk(orientation))
    entry = bytes([*PICTURE.size, 0, 0, 1, 0, 32, 0]) + len(data).to_bytes(4, "little") + b"\x16\0\0\0"
    return b"\0\0\1\0\1\0" + entry + data


XMP_START = b"http://ns.adobe.com/xap/1.0/\0"
FRAMES = {"save_all": True, "append_images": [PICTURE.rotate(180)], "duration": 60_000}
SHOWN_BY_BROWSERS = {
    "jpeg, exif": lambda n: jpeg(exif(n)),
    "jpeg, xmp": lambda n: jpeg(XMP_START + xmp(n)),
    "jpeg, xmp beside other exif": lambda n: jpeg(other_exif(), XMP_START + xmp(n)),
    "jpeg, exif after another xmp": lambda n: jpeg(XMP_START + xmp(9 - n), exif(n)),
    "jpeg, two exifs": lambda n: jpeg(exif(n), exif(9 - n)),
    "jpeg, exif after other exif": lambda n: jpeg(other_exif(), exif(n)),
    "jpeg, exif of 32 bits": lambda n: jpeg(typed_exif(n, 4)),
    "jpeg, exif of 16 bits": lambda n: jpeg(typed_exif(n, 3)),
    "jpeg, exif out of range": lambda n: jpeg(exif(n + 8)),
    "jpeg, damaged exif": lambda n: jpeg(exif(6)[: 7 + 3 * n]),
    "jpeg, two frames": lambda n: encoded(PICTURE, "MPO", exif=exif(n), **FRAMES),
    "png, exif before": lambda n: png(exif_chunk(n)),
    "png, exif after": lambda n: png(after=exif_chunk(n)),
    "png, two exifs": lambda n: png(exif_chunk(n) + exif_chunk(9 - n)),
    "png, exif before and after": lambda n: png(exif_chunk(n), exif_chunk(9 - n)),
    "png, exif with a jpeg's prefix": lambda n: png(chunk(b"eXIf", exif(n))),
    "png, exif of 32 bits": lambda n: png(chunk(b"eXIf", typed_exif(n, 4)[6:])),
    "png, damaged exif": lambda n: png(chunk(b"eXIf", exif(6)[6 : 7 + 3 * n])),
    "png, exif with a wrong checksum": lambda n: png(exif_chunk(n)[:-4] + bytes(4)),
    "png, raw profile": lambda n: png(chunk(b"tEXt", b"Raw profile type exif\0" + raw_profile(n))),
    "png, packed raw profile": lambda n: png(
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(raw_profile(n)))
    ),
    "png, xmp": lambda n: png(chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp(n))),
    "png, animated": lambda n: encoded(PICTURE, "PNG", exif=exif(n), **FRAMES),
    "png of 16 bits, exif before": lambda n: png(exif_chunk(n), data=deep_png()),
    "png of 16 bits, exif after": lambda n: png(after=exif_chunk(n), data=deep_png()),
    "webp, exif": lambda n: encoded(PICTURE, "WEBP", exif=exif(n)),
    "webp, lossless": lambda n: encoded(PICTURE, "WEBP", exif=exif(n), lossless=True),
    "webp, animated": lambda n: encoded(PICTURE, "WEBP", exif=exif(n), **FRAMES),
    "webp, xmp": lambda n: encoded(PICTURE, "WEBP", xmp=xmp(n)),
    "avif, its own properties": lambda n: encoded(PICTURE, "AVIF", exif=exif(n)),
    "avif, exif": avif_with_exif_alone,
    "avif, its own properties beside xmp": lambda n: encoded(PICTURE, "AVIF", exif=exif(n), xmp=xmp(9 - n)),
    "avif, xmp": lambda n: encoded(PICTURE, "AVIF", xmp=xmp(n)),
    "gif, xmp": gif_with_xmp,
    "ico, exif": ico,
    "bmp": lambda n: encoded(PICTURE, "BMP"),
}
