import av
import numpy as np
import pytest
from helpers import picture, write_frames
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t7port import open_video
from t7port.errors import VideoError
from t7port.video import lettering
from t7port.video.frame_names import list_frames
from t7port.video.pictures import with_caption

NAMES = {
    "seconds": [f"{1700000000 + i / 5:.6f}.png" for i in range(12)],
    "nanoseconds": [f"{17 * 10**17 + i * 5 * 10**7}.png" for i in range(12)],
    "decimals": [f"t={i / 4:g}.png" for i in range(12)],
    "dotted": [f"take1.{i}.jpg" for i in range(12)],
    "suffix": [f"frame{i}_clip.jpg" for i in range(12)],
    "hashes": [f"frame{i}_jpg.rf.{i * 2654435761 % 65536:x}.jpg" for i in range(12)],
    "brackets": ["shot.png", *(f"shot ({i}).png" for i in range(2, 13))],
    "clock": [f"cam1 2024-05-01 12-{m:02d}-{s:02d}.bmp" for m in (9, 10, 11) for s in (0, 15, 30, 45)],
    "endings": [f"{i}.{'jpg' if i % 2 else 'PNG'}" for i in range(12)],
    "tif": [f"img{i:03d}.tif" for i in range(12)],
}


@pytest.mark.parametrize("kind", NAMES)
def test_every_picture_is_a_frame_in_natural_order(kind, tmp_path):
    for i, name in enumerate(NAMES[kind]):
        Image.new("L", (8, 8), 10 * i).save(tmp_path / name)
    assert open_video(tmp_path).read(0, 12)[:, 0, 0, 0].tolist() == list(range(0, 120, 10))


@given(st.sets(st.integers(0, 10**7), min_size=1), st.text("ab _-(", max_size=3), st.text("ab _-)", max_size=3))
def test_any_text_may_surround_the_number(numbers, before, after):
    names = [f"{before}{number}{after}.jpg" for number in sorted(numbers)]
    assert list_frames(set(names)).names == names


@pytest.mark.parametrize(
    "patterns",
    [("left{}.png", "right{}.png"), ("{}_a.png", "{}_b.png"), ("{}.jpg", "{}.png"), ("cam1_{}.png", "cam2_{}.png")],
)
def test_two_series_get_a_message(patterns, tmp_path):
    for name in (pattern.format(i) for pattern in patterns for i in range(3)):
        (tmp_path / name).touch()
    with pytest.raises(VideoError, match="more than one series of pictures, such as .*0.* and .*0"):
        open_video(tmp_path)


def test_a_stray_picture_is_mentioned_and_optical_flow_is_not(tmp_path, capsys):
    folder = write_frames(tmp_path / "v", 3, "img_{:05d}.jpg")
    for name in ("thumb_320.jpg", "cover.jpg", *(f"flow_x_{i:05d}.jpg" for i in range(4))):
        (folder / name).touch()
    assert len(open_video(folder)) == 3
    assert "passed over 2 pictures named unlike its frames, such as cover.jpg" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["JPG", "png"])
def test_exif_orientation(ending, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(picture(0, (32, 24))).save(tmp_path / f"IMG_0.{ending}", exif=exif)
    stored = np.asarray(Image.open(tmp_path / f"IMG_0.{ending}"))
    assert np.array_equal(open_video(tmp_path).read(0, 1)[0], np.rot90(stored, -1))


@pytest.mark.parametrize("bits, colour", [(10, False), (12, False), (12, True), (16, False)])
def test_deep_pictures_use_the_range_of_a_byte(bits, colour, tmp_path):
    for i, value in enumerate((0, 100, 254)):
        values = np.full((4, 6, 3), value << bits - 8, np.uint16)
        if colour:
            codec = av.CodecContext.create("png", "w")
            codec.width, codec.height, codec.pix_fmt = 6, 4, "rgb48be"
            (tmp_path / f"{i}.png").write_bytes(codec.encode(av.VideoFrame.from_ndarray(values, "rgb48le"))[0])
        else:
            Image.fromarray(values[..., 0]).save(tmp_path / f"{i}.png")
    assert [open_video(tmp_path).read(i, 1).mean() for i in range(3)] == [0, 100, 254]


def test_names_are_drawn_in_any_script():
    names = ["montée", "montèe", "бег", "шаг", "走る", "歩く", "걷기", "跑步", "هرب", "ก", "ข", "दौड़"]
    drawn = {with_caption(np.zeros((200, 200, 3), np.uint8), name).tobytes() for name in names}
    assert len(drawn) == len(names), "boxes would look alike"
    assert all(lettering._font_for(letter) in lettering.bundled_fonts() for letter in "".join(names[:9]))
