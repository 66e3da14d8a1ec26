"""The options of a run, in one small dataclass for each subject."""
