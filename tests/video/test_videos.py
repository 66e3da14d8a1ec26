import re
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import frame_numbers, picture, write_frames, write_video
from PIL import Image

from t7port import ClipLoader, open_video
from t7port.errors import VideoError
from t7port.video import cursors
from t7port.video.decoder import LENIENT

N = 100
GOP = {"g": "12", "bf": "2"}
OPEN_GOP = {"x264-params": "keyint=12:min-keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
UNEVEN = np.cumsum([0] + [1, 1, 5] * 33).tolist()
KINDS = {
    "b_frames.avi": {"codec": "mpeg4", "options": GOP},
    "h264_b_frames.avi": {"options": OPEN_GOP},
    "open_gop.mp4": {"options": OPEN_GOP},
    "open_gop.mkv": {"options": OPEN_GOP},
    "open_gop.ts": {"options": OPEN_GOP},
    "raw.h264": {"options": GOP},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": GOP},
    "hevc.mp4": {"codec": "libx265", "size": (64, 64), "options": {"x265-params": "keyint=12:log-level=none"}},
    "intra_refresh.mp4": {"size": (96, 64), "options": {"x264-params": "keyint=20:intra-refresh=1"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "8"}},
    "variable_rate.mp4": {"times": UNEVEN, "options": GOP},
    "late_start.mkv": {"times": list(range(500, 500 + N)), "options": GOP},
    "edit_list.mp4": {"times": list(range(-7, N - 7)), "options": GOP},
    "no_count.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "options": GOP},
    "ten_bit.mp4": {"pix_fmt": "yuv420p10le", "options": GOP},
    "odd.mp4": {"size": (47, 33), "pix_fmt": "yuv444p", "options": GOP},
}


def sequential(path, **size):
    with av.open(str(path), **LENIENT) as container:
        return np.stack([frame.to_ndarray(format="rgb24", **size) for frame in container.decode(video=0)])


def assert_reads_like(path, expected):
    assert len(open_video(path)) == len(expected)
    for start in range(len(expected)):
        with open_video(path) as video:
            assert np.array_equal(video.read(start, min(3, len(expected) - start)), expected[start : start + 3]), start
    with open_video(path) as video:  # one reader: onwards, with gaps, and back
        for wanted in (range(3, 20, 5), range(19, 24), range(len(expected) - 9, len(expected), 4), range(2)):
            assert np.array_equal([frame[..., :3].copy() for frame in video.frames(wanted)], expected[list(wanted)])
        assert np.array_equal([frame[..., :3].copy() for _, frame in video.play()], expected)


@pytest.mark.parametrize("name", KINDS)
def test_frame_i_is_the_ith_of_a_sequential_decode(name, tmp_path):
    path = write_video(tmp_path / name, N, **KINDS[name])
    expected = sequential(path)
    assert len(expected) == (N - 7 if name == "edit_list.mp4" else N)
    assert_reads_like(path, expected)


@pytest.mark.parametrize("name", ["b_frames.avi", "open_gop.mp4", "open_gop.mkv", "mpeg2.mpg", "ten_bit.mp4"])
def test_ordinary_files_never_need_decoding_from_the_start(name, tmp_path, monkeypatch):
    monkeypatch.setattr(cursors.StartCursor, "__init__", lambda *_: pytest.fail("a seek went astray"))
    path = write_video(tmp_path / name, N, **KINDS[name])
    assert_reads_like(path, sequential(path))


def test_header_count_one_too_many_and_metadata_that_is_not_utf8(tmp_path):
    data = bytearray(write_video(tmp_path / "a.avi", N, "mpeg4", options=GOP).read_bytes())
    for tag, offset in ((b"avih", 24), (b"strh", 40)):
        data[data.index(tag) + offset] += 1
    data[data.index(b"Lavf") : data.index(b"Lavf") + 2] = b"\xe9\xff"
    (tmp_path / "b.avi").write_bytes(data)
    assert_reads_like(tmp_path / "b.avi", sequential(tmp_path / "a.avi"))


def test_size_change_mid_stream(tmp_path):
    parts = [write_video(tmp_path / f"{w}.h264", 30, size=(w, h), options=GOP) for w, h in ((48, 32), (96, 64))]
    (tmp_path / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    whole = open_video(tmp_path / "both.h264").read(0, 60)
    assert np.abs(whole.astype(int) - sequential(tmp_path / "both.h264", width=48, height=32)).mean() < 1
    assert_reads_like(tmp_path / "both.h264", whole)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation(degrees, tmp_path):
    path = write_video(tmp_path / "turned.mp4", 3, rotation=(degrees,))
    assert np.array_equal(open_video(path).read(0, 3), np.rot90(sequential(path), degrees // 90, (1, 2)))


def test_pixel_aspect_ratio(tmp_path):
    path = write_video(tmp_path / "wide.mp4", 3, sample_aspect_ratio=Fraction(2))
    assert open_video(path).read(0, 1).shape == (1, 32, 96, 3)


@pytest.mark.parametrize(
    "matrix, full, yuv", [(6, False, (100, 114, 198)), (1, False, (88, 121, 198)), (1, True, (84, 120, 208))]
)
def test_colour_matrix_and_range(matrix, full, yuv, tmp_path):
    """Each triple is RGB (210, 47, 70), worked out by hand for BT.601 or BT.709."""
    planes = np.concatenate([np.full(n, value, np.uint8) for n, value in zip((1536, 384, 384), yuv)]).reshape(48, 48)
    frames = [av.VideoFrame.from_ndarray(planes, "yuv420p")]
    tags = {"colorspace": matrix, "color_range": 2 if full else 1}
    for name, value in tags.items():
        setattr(frames[0], name, value)
    path = write_video(tmp_path / "c.webm", 1, "libvpx-vp9", frames=frames, options={"lossless": "1"}, **tags)
    assert np.abs(open_video(path).read(0, 1)[0, 5, 5] - np.array([210, 47, 70])).max() <= 3


def test_segments_go_by_timestamps(tmp_path):
    write_video(tmp_path / "a.mp4", N, times=UNEVEN, options={"qp": "0"})
    (tmp_path / "val.csv").write_text("path,label,start,end\na.mp4,x,2.8,3.36\n")  # 25ths 70 to 84: frames 30 to 35
    with ClipLoader(tmp_path, tmp_path / "val.csv", "validation", sample_size="32x48", sample_duration=8) as loader:
        [(inputs, _)] = loader
    assert np.abs(np.array(frame_numbers(inputs[0])) - [30, 31, 32, 33, 34, 35, 30, 31]).max() <= 1
    assert loader.dataset.samples("validation")[0][1:3] == (31, 36)


def test_what_is_not_a_video_is_refused_by_name(tmp_path):
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    whole = write_video(tmp_path / "whole.mp4", N, muxer={"movflags": "faststart"}).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) * 2 // 3])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    (tmp_path / "folder").mkdir()
    causes = {"sound.mp4": "audio only", "cut.mp4": "cut short", "empty.mp4": "empty", "playlist.mp4": "cannot be read"}
    for name, cause in {**causes, "absent.mp4": "no such file", "folder": "no numbered"}.items():
        with pytest.raises(VideoError, match=f"{re.escape(name)}: .*{cause}"):
            open_video(tmp_path / name)


def test_a_name_that_looks_like_a_protocol_is_a_local_file(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", 5)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VideoError, match="no such file"):
        open_video("concat:a.mp4|a.mp4")
    (tmp_path / "a.mp4").rename("concat:a.mp4")
    assert len(open_video("concat:a.mp4")) == 5


def test_a_changed_file_is_indexed_again(tmp_path):
    assert len(open_video(write_video(tmp_path / "a.mp4", 5))) == 5
    assert len(open_video(write_video(tmp_path / "a.mp4", 9))) == 9


@pytest.mark.parametrize(
    "layout", [{}, {"pattern": "img_{:05d}.jpg", "first": 0}, {"pattern": "{}.PNG"}, {"grey": True}, {"n_frames": 99}]
)
def test_frame_folders(layout, tmp_path):
    folder = write_frames(tmp_path / "v", 12, **layout)
    (folder / "._image_00001.jpg").write_bytes(b"\0\5")
    video = open_video(folder)
    assert len(video) == 12
    assert video.read(8, 3)[:, 0, 0].tolist() == [[18] * 3, [20] * 3, [22] * 3]
    with pytest.raises(IndexError):
        video.read(10, 3)


def test_jpegs_decode_as_pillow_does_and_a_cut_one_is_named(tmp_path):
    for i, subsampling in enumerate((0, 1, 2)):
        Image.fromarray(picture(i, (45, 37))).save(tmp_path / f"image_{i:05d}.jpg", subsampling=subsampling)
    files = sorted(tmp_path.iterdir())
    assert np.array_equal(open_video(tmp_path).read(0, 3), [Image.open(file) for file in files])
    files[1].write_bytes(files[1].read_bytes()[:-100])
    with pytest.raises(VideoError, match="image_00001.jpg"):
        open_video(tmp_path).read(0, 3)
