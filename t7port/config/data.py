"""The flags that say which videos there are, and how they are split."""

from dataclasses import dataclass

from t7port.config.flag import DATA, START, flag
from t7port.config.legacy import ParityOptions


@dataclass(frozen=True)
class DataOptions(ParityOptions):
    video_path: str = flag("", START, "folder of videos or frame folders, such as DIR/class/video.mp4")
    annotation_path: str | list[str] = flag(
        "", START, "JSON, CSV, lists, or a folder of them; without it, folder names are the classes"
    )
    root_path: str = flag("", DATA, "joined before the video, annotation, premodel and result paths", free=True)
    dataset: str = flag(
        "", DATA, "format of a JSON annotation (default: detected)", free=True, choices=("", "activitynet", "kinetics")
    )
    split: int = flag(1, DATA, "which of UCF-101's or HMDB-51's splits", choices=(1, 2, 3))
    val_fraction: float = flag(0.2, DATA, "fraction held out when no subsets are given", least=0, below=1)

    @property
    def annotation_paths(self) -> list[str]:
        paths = self.annotation_path
        return [path for path in ([paths] if isinstance(paths, str) else paths) if path]
