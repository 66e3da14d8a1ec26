"""Decoding the JPEG, PNG, TIFF and other files of a frame folder."""

import io
import re
from typing import Any

import av
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from t7port.video.source import MAX_PIXELS, Frame

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
# Cameras store 10, 12 or 14 bits in files of 16, and floats often run from 0 to 1.
WHITE_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
PNG_DEPTH = 24  # the byte of a PNG file that gives its bits per sample
EXIF_REACH = 4096  # cameras put the EXIF block at a JPEG's start


class PictureDecoder:
    def __init__(self, least_side: int = 0) -> None:
        """With a `least_side`, JPEGs are shrunk towards it as they are decoded, which is quicker."""
        self._least_side = least_side
        self._buffer = np.empty(0, np.uint8)

    def decode(self, data: bytes) -> NDArray[Any]:
        """An upright frame of bytes or, from a deeper picture, H x W x 1 or 3 numbers for `to_bytes`."""
        if data.startswith(b"\xff\xd8"):
            try:
                frame = self._decode_jpeg(data)
                if not _is_turned(data):
                    return frame
            except (ValueError, KeyError) as error:
                # Pillow reads unusual JPEGs and stray bytes, but would paint over missing data. libjpeg's
                # message is all that tells the two apart.
                if re.search("premature end|bad (Huffman|arithmetic)|instead of RST", str(error), re.IGNORECASE):
                    raise
        with Image.open(io.BytesIO(data), formats=FORMATS) as picture:
            _check_size(picture.height, picture.width)
            if picture.mode in ("RGB", "RGBA") and _has_16_bits(picture, data):  # of which Pillow keeps 8
                codec: Any = av.CodecContext.create(str(picture.format).lower(), "r")
                return (codec.decode(av.Packet(data + bytes(64))) + codec.decode())[0].to_ndarray(format="rgb48le")
            ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode.startswith(("I", "F")):
                return np.nan_to_num(np.asarray(picture)[..., None], posinf=0, neginf=0)
            return np.array(picture.convert("RGBA"))

    def _decode_jpeg(self, data: bytes) -> Frame:
        height, width = simplejpeg.decode_jpeg_header(data)[:2]
        _check_size(height, width)
        if len(self._buffer) < height * width * 4:
            self._buffer = _misaligned(height * width * 4)
        return simplejpeg.decode_jpeg(
            data, "RGBX", min_height=self._least_side, min_width=self._least_side, buffer=self._buffer
        )


def white_level(peak: float, is_float: bool) -> float:
    """The value of white in deep pictures whose brightest pixel is `peak`."""
    return 1.0 if is_float and peak <= 1 else next((level for level in WHITE_LEVELS if peak <= level), peak)


def to_bytes(values: NDArray[Any], white: float) -> Frame:
    frame = np.zeros((*values.shape[:2], 4), np.uint8)
    frame[..., :3] = np.clip(values * np.float32(255 if white == 1 else 256 / (white + 1)), 0, 255)
    return frame


def _is_turned(jpeg: bytes) -> bool:
    if jpeg.find(b"Exif\0\0", 0, EXIF_REACH) < 0:
        return False
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as picture:
        return picture.getexif().get(ExifTags.Base.Orientation, 1) != 1


def _has_16_bits(picture: Any, data: bytes) -> bool:
    if picture.format == "TIFF":
        return 16 in picture.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return picture.format == "PNG" and data[PNG_DEPTH] == 16


def _misaligned(size: int) -> Frame:
    """libjpeg-turbo writes aligned rows past the cache, and the resize would wait to get them back."""
    block = np.empty(size + 16, np.uint8)
    return block[(4 - block.ctypes.data) % 16 :][:size]


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is beyond the limit of {MAX_PIXELS:,} pixels")
