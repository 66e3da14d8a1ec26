"""From a span of an annotation to frames. Frames count from 1 here, and ranges include both ends."""

import math
from bisect import bisect_left, bisect_right

import numpy as np

from t7port.config.legacy import Rules
from t7port.data.annotations.entries import FRAMES, IF_UNCUT, Entry, Span
from t7port.errors import VideoError
from t7port.video.source import NO_FRAMES, VideoInfo
from t7port.video.video_index import index_of

SLACK_SECONDS = 1.0  # cutting at key frames leaves a file a little longer than its segment


def whole(video: VideoInfo, rules: Rules, counted: bool) -> tuple[int, int]:
    """All of a video. `counted` says that the Lua would take its length from the file `n_frames`."""
    last = video.n_frames
    if rules.believes_frame_numbers:
        highest = video.frame_numbers[-1] if video.n_frames else 0
        last = video.claimed_frames if counted and video.claimed_frames is not None else highest
    if last < 1:
        raise VideoError(video.path, NO_FRAMES)
    return 1, last


def frames_of(span: Span, entry: Entry, video: VideoInfo, rules: Rules) -> tuple[int, int]:
    if not span.unit or (span.unit == IF_UNCUT and _is_cut(span, entry, video)):
        return whole(video, rules, counted=True)
    if span.unit == FRAMES:
        first, last = math.ceil(span.start), math.ceil(span.end)
    elif video.is_folder:
        fps = video.fps or (video.n_frames / entry.duration if entry.duration > 0 else 0)
        if not fps:
            cause = "a segment is in seconds, but no 'fps' file gives the frame rate"
            raise VideoError(video.path, cause if video.n_frames else NO_FRAMES)
        first, last = math.ceil(span.start * fps) or 1, math.ceil(span.end * fps)
    else:
        first, last = _by_timestamps(span, video)
    if rules.believes_frame_numbers:
        return first, last
    if video.n_frames == 0:
        raise VideoError(video.path, NO_FRAMES)
    numbers = video.frame_numbers
    shift = 1 if numbers[0] == 0 else 0
    first, last = bisect_left(numbers, first - shift) + 1, bisect_right(numbers, last - shift)
    if first > last:
        raise VideoError(video.path, f"the segment {span.start:g} to {span.end:g} holds none of its frames")
    return first, last


def _by_timestamps(span: Span, video: VideoInfo) -> tuple[int, int]:
    """From the frame on screen at the start to the last one shown before the end."""
    times = index_of(video.path).nanoseconds
    start, end = round(span.start * 1e9), round(span.end * 1e9)
    last_frame_ends = times[-1] + (times[-1] - times[-2] if len(times) > 1 else 1)
    first = int(np.searchsorted(times, start, "right")) + int(start >= last_frame_ends)
    return max(first, 1), int(np.searchsorted(times, end, "left"))


def _is_cut(span: Span, entry: Entry, video: VideoInfo) -> bool:
    """Kinetics' videos are stored either cut to their segment or as they were downloaded."""
    if entry.name.rpartition("/")[2] in video.path or not video.fps:
        return True
    return video.n_frames / video.fps <= max(span.end - span.start + SLACK_SECONDS, span.start)
