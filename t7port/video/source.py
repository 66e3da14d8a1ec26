"""What a frame folder and a video file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from t7port.errors import VideoError
from t7port.video.decoded import Decoded

Frame = NDArray[np.uint8]  # H x W x 4: red, green, blue and a byte of padding
Picture = Frame | Decoded  # a frame in the form in which its source has it
MAX_PIXELS = 1 << 27
NO_FRAMES = "holds no numbered pictures"


def as_frame(picture: Picture) -> Frame:
    return picture.rgb() if isinstance(picture, Decoded) else picture


class Naming(NamedTuple):
    """How a folder's frames are called."""

    prefix: str
    digits: int
    suffix: str
    first: int

    def name(self, position: int) -> str:
        return self.names(range(position, position + 1))[0]

    def names(self, positions: range) -> list[str]:
        prefix, digits, suffix, first = self
        return [prefix + str(first + position).zfill(digits) + suffix for position in positions]


class VideoInfo(NamedTuple):
    """What scanning finds out: enough to plan clips without opening the video."""

    path: str
    n_frames: int
    fps: float  # 0 if unknown
    pixels: int = 0  # per frame of a video file; 0 for a frame folder
    naming: Naming | None = None  # if the frames are named alike and numbered without gaps
    numbers: Sequence[int] = ()  # a folder's frame numbers, where `naming` cannot give them
    claimed_frames: int | None = None  # what the file `n_frames` says

    @property
    def is_folder(self) -> bool:
        return self.pixels == 0

    @property
    def frame_numbers(self) -> Sequence[int]:
        if self.numbers:
            return self.numbers
        first = self.naming.first if self.naming else 1
        return range(first, first + self.n_frames)


class Source(ABC):
    """The frames of one video, counted from 0."""

    path: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def describe(self) -> VideoInfo: ...

    @abstractmethod
    def pictures(self, wanted: Sequence[int]) -> Iterator[Picture]:
        """The frames at these ascending positions. Each may be overwritten by the next."""

    def frames(self, wanted: Sequence[int]) -> Iterator[Frame]:
        return map(as_frame, self.pictures(wanted))

    @abstractmethod
    def seconds(self, position: int) -> float:
        """When a frame appears or, for `len(self)`, when the video ends. NaN if there is no frame rate."""

    def timed_pictures(self) -> Iterator[tuple[float, Picture]]:
        """Every frame with its time in seconds, in one pass and constant memory."""
        self.require_frames()
        for position, picture in enumerate(self.pictures(range(len(self)))):
            yield self.seconds(position), picture

    def play(self) -> Iterator[tuple[float, Frame]]:
        return ((time, as_frame(picture)) for time, picture in self.timed_pictures())

    @property
    def original_size(self) -> tuple[int, int] | None:
        """Height and width of the video that `prepare` shrank to make this one. `--roi` counts its pixels."""
        return None

    def is_current(self, video: VideoInfo) -> bool:
        """Whether this is `video` as it is on disk now, and worth keeping open."""
        return False

    def require_frames(self) -> None:
        if len(self) == 0:
            raise VideoError(self.path, NO_FRAMES)

    def read(self, start: int, count: int) -> NDArray[np.uint8]:
        """`count` frames from `start`, as T x H x W x 3 RGB."""
        if start < 0 or count < 1 or start + count > len(self):
            raise IndexError(f"{self.path} has {len(self)} frames; cannot read {count} from frame {start}")
        return np.stack([self._uniform(frame)[..., :3].copy() for frame in self.frames(range(start, start + count))])

    def _uniform(self, frame: Frame) -> Frame:
        """`frame` at the size of the video's first."""
        return frame

    def close(self) -> None:  # noqa: B027 (only video files hold anything open)
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
