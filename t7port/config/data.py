"""The flags that say which videos there are, and how they are split."""

from t7port.config.flag import DATA, START, flag, flag_group
from t7port.config.legacy import ParityOptions


@flag_group
class DataOptions(ParityOptions):
    """The videos, their annotation and their split."""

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
    folds: int = flag(
        0, DATA, "cross-validate: train this many runs, each holding out other groups", least=0, most=1000
    )
    group_by: str = flag("", DATA, "regular expression; videos whose paths give the same match stay on one side")
    columns: str = flag("", DATA, "which column of a table is what, as in path=Clip,label=Action,group=Animal")
    background: str = flag("", DATA, "make the unlabelled time of annotated recordings a class of this name")

    @property
    def annotation_paths(self) -> list[str]:
        paths = self.annotation_path
        return [path for path in ([paths] if isinstance(paths, str) else paths) if path]
