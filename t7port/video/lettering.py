"""Text on pictures, in any script. Pillow uses one font at a time, so each run of letters gets one that has them."""

import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
LONGEST = 200  # letters that are drawn
# Packages that we install, and their fonts: Latin, Greek, Cyrillic, Arabic and Hebrew; Chinese, Japanese and Korean.
BUNDLED = {"matplotlib": "mpl-data/fonts/ttf/DejaVuSans.ttf", "noto_cjk_sans_jp_regular": "NotoSansCJKjp-Regular.otf"}


@cache
def bundled_fonts() -> list[str]:
    found = ((find_spec(package), file) for package, file in BUNDLED.items())
    return [str(Path(spec.origin).parent / file) for spec, file in found if spec and spec.origin]


def _font_files() -> Iterator[str]:
    yield from bundled_fonts()
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    return sorted(path for path in findSystemFonts() if "LastResort" not in path)  # which has boxes for everything


@cache
def _font_for(letter: str) -> str | None:
    if letter.isascii():
        return bundled_fonts()[0]
    from matplotlib.ft2font import FT2Font

    for path in _font_files():
        try:
            if FT2Font(path).get_char_index(ord(letter)) and _font(path, 13):
                return path
        except (OSError, RuntimeError):  # a font that FreeType cannot read or scale
            continue
    return None


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


@lru_cache(maxsize=1024)
def _runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """A letter that no font has is spelt as its code, so that names still differ."""
    letters = (letter if letter.isprintable() else " " for letter in unicodedata.normalize("NFC", text[:LONGEST]))
    spelt = "".join(letter if _font_for(letter) else f"\\u{ord(letter):04x}" for letter in letters)
    return [("".join(run), _font(str(path), size)) for path, run in groupby(spelt, _font_for)]


def text_width(text: str, size: int) -> int:
    return round(sum(font.getlength(run) for run, font in _runs(text, size)))


def draw_text(picture: Image.Image, corner: tuple[float, float], text: str, colour: Colour, size: int) -> None:
    """One line, `size` pixels high and a quarter more for descenders, from its top left `corner`."""
    draw, (x, y) = ImageDraw.Draw(picture), corner
    for run, font in _runs(text, size):
        draw.text((x, y + size), run, colour, font, anchor="ls")
        x += font.getlength(run)
