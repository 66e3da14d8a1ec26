"""Command-line parsing. It imports nothing heavy, so that `--help` is quick."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn

from t7port.config.flag import SECTIONS
from t7port.config.settings import FLAGS, kind_of
from t7port.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def add_flags(parser: argparse.ArgumentParser, names: Collection[str] = FLAGS) -> None:
    """Add training flags. Those that the user leaves out are absent from the result."""
    groups = {title: parser.add_argument_group(title) for title in SECTIONS}
    for name in names:
        default, about = FLAGS[name].default, FLAGS[name].metadata
        settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": about["help"].replace("%", "%%")}
        if default is False:
            settings["action"] = "store_true"
        else:
            choices = "|".join(str(choice) for choice in about.get("choices", ()) if choice != "")
            placeholder = "PATH" if name.endswith(("_path", "_from")) else "N" if kind_of(name) is int else "X"
            settings.update(type=kind_of(name), metavar=choices or placeholder)
            settings["help"] += f" (default: {default})" if default else ""
        if "bare" in about:
            settings.update(nargs="?", const=about["bare"])
            settings["help"] += f" (alone: {about['bare']})"
        if name == "annotation_path":
            settings["nargs"] = "+"
        groups[about["section"]].add_argument(f"--{name}", *about.get("alias", "").split(), **settings)


def at_least(name: str, value: float, least: float) -> None:
    if not value >= least:
        raise InputError(f"--{name} must be at least {least}, not {value}")
