"""Telling videos and frames from other files by their names."""

import re

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".lrv", ".insv", ".mj2"),
    *(".mkv", ".webm", ".avi", ".divx", ".xvid", ".asf", ".wmv", ".flv", ".ogv", ".ogm", ".rm", ".rmvb"),
    *(".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".mpv", ".m2p", ".vob", ".vro", ".mod", ".tod"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".wtv", ".dav", ".mxf", ".dv", ".nut", ".ivf", ".y4m", ".cine", ".ser"),
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".obu", ".mjpeg", ".mjpg", ".gif", ".apng"),
)
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
NUMBER = re.compile(r"([0-9]+)")


def has_video_suffix(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_frame_name(name: str) -> bool:
    """Whether this is a picture with a number somewhere in its name, and not a hidden file."""
    return name.lower().endswith(PICTURE_SUFFIXES) and not name.startswith(".") and NUMBER.search(name) is not None
