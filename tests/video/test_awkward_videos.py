"""Video files as cameras and other programs leave them. Expected values are FFmpeg's."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import picture, write_video
from PIL import Image
from test_videos import GOP, assert_reads_like, sequential

from t7port import ClipLoader, load_t7, open_video
from t7port.video.compiled import fast_kernels
from t7port.video.decoded import Decoded, Display, plane_sum
from t7port.video.names import has_video_suffix

CASES = Path(__file__).with_name("cases")


def times_of(path):
    """By the index, having checked that playing gives the same."""
    video = open_video(path)
    times = [video.seconds(i) for i in range(len(video))]
    assert [time for time, _ in video.play()] == times
    return times


def test_a_palette_survives_a_seek():
    assert open_video(CASES / "palette.avi").read(5, 1).mean() == pytest.approx(57.1, abs=0.05)
    assert_reads_like(CASES / "palette.avi", sequential(CASES / "palette.avi"))


@pytest.mark.parametrize("form", ["yuv420p", "yuv444p10le", "nv12", "rgb24", "yuyv422", "gray", "pal8"])
def test_the_checksum_sees_the_last_byte_of_every_plane(form):
    frame = av.VideoFrame(38, 6, form)
    decoded = Decoded(frame, Display(6, 38), None)
    for rows in decoded.planes:
        rows[:] = 0
    ends = {"yuv420p": [38, 19, 19], "yuv444p10le": [76] * 3, "nv12": [38, 38], "rgb24": [114], "yuyv422": [76]}
    seen = {decoded.checksum()}
    for rows, end in zip(decoded.planes, {**ends, "gray": [38], "pal8": [38, 1024]}[form], strict=True):
        rows[:, end:] = 9
        assert decoded.checksum() in seen, "padding does not count"
        rows[-1, end - 1] = 1
        assert decoded.checksum() not in seen
        seen.add(decoded.checksum())


@pytest.mark.parametrize("used", [1, 8, 37, 64])
def test_the_compiled_checksum_is_the_plain_one(used):
    rows = np.random.default_rng(0).integers(0, 256, (9, 64), np.uint8)
    assert fast_kernels().plane_sum(rows, used) == plane_sum(rows, used)


def test_the_default_stream_is_read_not_a_thumbnail():
    assert open_video(CASES / "thumbnail_first.mp4").read(0, 30).shape == (30, 32, 48, 3)


def test_times_count_from_the_start_of_the_sound(tmp_path):
    assert times_of(CASES / "late_start.mp4")[:2] == [2, 2.1]
    (tmp_path / "val.csv").write_text("path,label,start,end\nlate_start.mp4,a,3,4\n")
    with ClipLoader(CASES, tmp_path / "val.csv", "validation", n_threads=0) as loader:
        assert loader.dataset.samples("validation")[0][1:3] == (11, 20)
    assert open_video(CASES / "late_start.mp4").describe().fps == 10


@pytest.mark.parametrize("name, codec", [("a.ts", "libx264"), ("a.mpg", "mpeg2video")])
@pytest.mark.parametrize("second_start", [0, 5000])
def test_a_clock_that_restarts_runs_on(name, codec, second_start, tmp_path):
    parts = [
        write_video(tmp_path / name, 20, codec, times=range(start, start + 20), options=GOP).read_bytes()
        for start in (100, second_start)
    ]
    (tmp_path / name).write_bytes(b"".join(parts))
    assert times_of(tmp_path / name) == pytest.approx(np.arange(40) / 25)
    assert_reads_like(tmp_path / name, sequential(tmp_path / name))


@pytest.mark.parametrize("name, codec", [("a.avi", "mpeg4"), ("a.avi", "libx264"), ("a.h264", "libx264")])
def test_stamps_in_file_order_are_put_in_display_order(name, codec, tmp_path):
    path = write_video(tmp_path / name, 30, codec, options=GOP)
    assert times_of(path) == pytest.approx(np.arange(30) / 25)


def test_any_colour_matrix_gives_a_picture():
    assert open_video(CASES / "ycgco.mp4").read(0, 10).std() > 10
    frame = av.VideoFrame.from_ndarray(picture(0), "rgb24").reformat(format="yuv420p")
    for matrix in range(18):
        frame.colorspace = matrix
        rgb = Decoded(frame, Display(32, 48), av.video.reformatter.VideoReformatter()).rgb()
        assert np.abs(rgb[..., :3].astype(int) - picture(0)).mean() < 15, matrix


def test_one_bad_packet_costs_one_frame(capsys):
    video = open_video(CASES / "one_bad_packet.mp4")
    assert len(video) == 39 and "one_bad_packet.mp4: passed over 1 damaged packet" in capsys.readouterr().err
    assert times_of(video.path) == pytest.approx(np.arange(39) / 10)
    assert_reads_like(video.path, np.stack([frame[..., :3] for _, frame in video.play()]))


def test_damage_that_only_decoding_finds_repeats_the_frame_before(tmp_path, capsys):
    path = write_video(tmp_path / "a.mp4", 12, options={"g": "1"})
    expected, data = sequential(path), bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        start = list(container.demux())[5].pos
    data[start + 5 : start + 12] = bytes(7)
    path.write_bytes(data)
    assert np.array_equal(open_video(path).read(3, 5), expected[[3, 4, 4, 6, 7]])
    assert "passed over 1 damaged packet" in capsys.readouterr().err


def test_other_endings():
    assert all(map(has_video_suffix, ["2.asf", "MOV001.MOD", "a.m2v", "cam.mjpeg"]))
    for name, count in {"cam.mjpeg": 10, "two.asf": 20}.items():
        assert np.array_equal(open_video(CASES / name).read(4, count - 4), sequential(CASES / name)[4:])


def test_mjpeg_with_exif(tmp_path):
    exif = Image.Exif()
    exif[271] = "a camera's maker"
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("mjpeg", 25, width=48, height=32, pix_fmt="yuvj420p")
        for i in range(3):
            Image.fromarray(picture(i)).save(jpeg := io.BytesIO(), "JPEG", exif=exif)
            packet = av.Packet(jpeg.getvalue())
            packet.stream, packet.pts, packet.dts, packet.is_keyframe = stream, i, i, True
            container.mux(packet)
    assert np.array_equal(open_video(tmp_path / "a.avi").read(0, 3), sequential(tmp_path / "a.avi"))


def test_tds_containers():
    assert load_t7(CASES / "vec.t7") == [7, 8] and load_t7(CASES / "hash.t7") == {1: 10, 2: 20, 3: 30}
