"""The two forms in which `prepare` stores a video: a folder of JPEGs, or one small file."""

import math
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import simplejpeg
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from t7port.errors import VideoError
from t7port.tasks.worker import report_progress
from t7port.video.clock import SECOND
from t7port.video.crops import region_box
from t7port.video.decoded import LUMA_SHARES, Decoded
from t7port.video.frame_folder import ORIGINAL_SIZE
from t7port.video.source import Picture, Source, VideoInfo, as_frame
from t7port.video.video_index import PREPARED

# MPEG-4 part 2 decodes about twice as fast as H.264, and a clip is never more than five frames from a key frame.
CODEC, KEY_INTERVAL = "mpeg4", 6
TICK = Fraction(1, 360_000)  # holds milliseconds and all the usual frame rates exactly
BT_601 = 6  # FFmpeg's number for that colour matrix
USUAL_FPS = 25.0
ORIGIN_TAG = "description"  # of the MP4 tags, the one that says what a file was made from


class Format(NamedTuple):
    kind: str  # frames or video
    side: int  # the longest that the shorter side may be; 0 for no limit
    quality: int
    region: tuple[int, int, int, int] | None = None  # --roi: `side` is then that of the region

    def size_for(self, picture: Picture, source: Source) -> tuple[int, int]:
        height, width = picture.shape[:2]
        region = region_box(self.region, height, width, source)
        factor = min(self.side / min(region.height, region.width), 1) if self.side else 1
        return round(height * factor), round(width * factor)


def frame_rate(video: VideoInfo) -> float:
    return video.fps or USUAL_FPS


def write_frames(source: Source, video: VideoInfo, frames: range, folder: Path, form: Format) -> None:
    folder.mkdir()
    shrinker, shape = VideoReformatter(), None
    for number, frame in enumerate(source.frames(frames), 1):
        report_progress()
        if number == 1:
            original_height, original_width = source.original_size or frame.shape[:2]
        if frame.shape != shape:
            shape, (height, width) = frame.shape, form.size_for(frame, source)
        if (height, width) != frame.shape[:2]:
            large = av.VideoFrame.from_numpy_buffer(frame, "rgba")
            small = shrinker.reformat(large, width, height, interpolation="AREA", threads=1)
            frame = np.ascontiguousarray(small.to_ndarray())
        with open(f"{folder}/image_{number:05d}.jpg", "wb") as file:
            file.write(simplejpeg.encode_jpeg(frame, form.quality, "RGBX", "420"))
    side_files = {
        "n_frames": len(frames),
        "fps": frame_rate(video),
        ORIGINAL_SIZE: f"{original_width}x{original_height}",
    }
    for name, content in side_files.items():
        (folder / name).write_text(str(content))


def write_video(source: Source, video: VideoInfo, path: Path, form: Format, origin: str) -> None:
    """Every frame, at the time it has in the source."""
    pictures = source.pictures(range(video.n_frames))
    first = next(pictures)
    height, width = form.size_for(first, source)
    original_height, original_width = source.original_size or first.shape[:2]
    start = 0.0 if video.is_folder else source.seconds(0)
    ticks = _ticks(source, video, start)
    matrix = first.frame.colorspace if _keeps_planes(first) else BT_601  # type: ignore[union-attr]
    quantiser = str(_quantiser(form.quality))
    try:
        with av.open(f"file:{path}", "w", "mp4", {"movflags": "write_colr"}) as container:
            container.metadata["comment"] = PREPARED.format(
                width=original_width, height=original_height, start=round(start * SECOND)
            )
            container.metadata[ORIGIN_TAG] = origin
            settings = {"g": str(KEY_INTERVAL), "qmin": quantiser, "qmax": quantiser}
            stream: Any = container.add_stream(CODEC, round(USUAL_FPS), settings, width=width, height=height)
            codec = stream.codec_context
            codec.thread_count, codec.colorspace, codec.color_range = 1, matrix, ColorRange.MPEG
            stream.time_base = TICK

            def encode(frame: av.VideoFrame | None) -> None:
                # The codec only counts frames, since its own clock is too coarse. The container has the times.
                for packet in stream.encode(frame):
                    now, following = ticks[packet.pts : packet.pts + 2]
                    packet.time_base, packet.pts, packet.dts, packet.duration = TICK, now, now, following - now
                    container.mux(packet)

            shrinker = VideoReformatter()
            for number, picture in enumerate(chain([first], pictures)):
                report_progress()
                frame = _as_yuv(picture, height, width, shrinker)
                frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, round(USUAL_FPS)), 0
                encode(frame)
            encode(None)
    except av.FFmpegError as error:
        if isinstance(error, OSError):  # a full disk is not this video's fault
            raise
        raise VideoError(video.path, f"cannot be encoded at {width}x{height} ({error.strerror})") from None


def _ticks(source: Source, video: VideoInfo, start: float) -> list[int]:
    """When each frame appears, and when the last one ends. No two may be equal."""
    ticks: list[int] = []
    for position in range(video.n_frames + 1):
        seconds = position / frame_rate(video) if video.is_folder else source.seconds(position) - start
        tick = round(seconds * TICK.denominator)
        ticks.append(max(tick, ticks[-1] + 1) if ticks else tick)
    return ticks


def _quantiser(quality: int) -> int:
    """From 1 at the best quality, through 3 at the default of 75, to 11 at the worst."""
    return max(math.ceil((100 - quality) / 9), 1)


def _keeps_planes(picture: Picture) -> bool:
    """Going through RGB would cost a little colour."""
    return isinstance(picture, Decoded) and picture.is_plain_yuv and picture.frame.colorspace in set(LUMA_SHARES) - {0}


def _as_yuv(picture: Picture, height: int, width: int, shrinker: VideoReformatter) -> Any:
    how: dict[str, Any] = {"interpolation": "AREA", "dst_color_range": ColorRange.MPEG, "threads": 1}
    if isinstance(picture, Decoded) and _keeps_planes(picture):
        has_full_range = picture.colours[2]
        how["src_color_range"] = ColorRange.JPEG if has_full_range else ColorRange.MPEG
        return shrinker.reformat(picture.frame, width, height, "yuv420p", **how)
    frame = av.VideoFrame.from_numpy_buffer(as_frame(picture), "rgba")
    return shrinker.reformat(frame, width, height, "yuv420p", dst_colorspace=Colorspace.ITU601, **how)
