"""Command-line parsing. It imports nothing heavy, so that `--help` is quick."""

import argparse
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

from t7port.config.aliases import ALIASES
from t7port.config.flag import SECTIONS
from t7port.config.options import FLAGS, SWITCH_WORDS, kind_of
from t7port.errors import InputError


class Switch(argparse.Action):
    """`--flag`, `--flag true` or `--flag off`. A recipe may have turned it on, and SageMaker always passes a value."""

    def __init__(self, option_strings: list[str], dest: str, default: Any = False, help: str | None = None) -> None:
        super().__init__(option_strings, dest, "?", "true", default, help=help)

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, word: Any, name: str | None = None) -> None:
        if word.lower() not in SWITCH_WORDS:
            parser.error(f"{name} takes true or false, not {word!r}")
        setattr(namespace, self.dest, SWITCH_WORDS[word.lower()])


class Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        return "" if isinstance(action, Switch) else super()._format_args(action, default_metavar)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=Formatter, **settings)
        self.register("action", "store_true", Switch)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        switches = {name for action in self._actions if isinstance(action, Switch) for name in action.option_strings}
        takes_paths = any(not action.option_strings for action in self._actions)
        for i, (word, following) in enumerate(zip(words, words[1:])):
            if takes_paths and word in switches and following.lower() not in SWITCH_WORDS:
                words[i] = f"{word}=true"  # or the switch would swallow the path after it
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def add_flags(
    parser: argparse.ArgumentParser,
    names: Collection[str] = FLAGS,
    defaults_from: str = "",
    texts: Mapping[str, str] | None = None,
) -> None:
    """Add training flags. Those that the user leaves out are absent from the result.

    `defaults_from` says, for --help, where their values then come from if not from the usual defaults. `texts`
    replaces the help of flags that mean something else in this command.
    """
    sections = {title: parser.add_argument_group(title) for title in SECTIONS}
    for name in names:
        default, rules = FLAGS[name].default, FLAGS[name].metadata
        settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": rules["help"].replace("%", "%%")}
        if default is False:
            settings["action"] = "store_true"
        else:
            settings.update(type=kind_of(name), metavar=_placeholder(name))
            if defaults_from:
                settings["help"] += f" (default: from {defaults_from})"
            elif default:
                settings["help"] += f" (default: {default})"
        if "bare" in rules:
            settings.update(nargs="?", const=rules["bare"], type=_or_switch_word(kind_of(name)))
            settings["help"] += f" (alone: {rules['bare']})"
        if texts and name in texts:
            settings["help"] = texts[name]
        if name == "annotation_path":
            settings["nargs"] = "+"
        sections[rules["section"]].add_argument(f"--{name}", *rules.get("alias", "").split(), **settings)


def add_aliases(parser: argparse.ArgumentParser) -> None:
    """The flags of 3D-ResNets-PyTorch, which --help does not list."""
    hidden = parser.add_argument_group()
    for name, alias in ALIASES.items():
        settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
        if alias.is_switch:
            settings["action"] = "store_true"
        elif alias.values == {}:  # whatever follows it, the answer is the nearest flag
            settings["nargs"] = "*"
        elif alias.ours and alias.values is None:
            settings["type"] = kind_of(alias.ours)
        hidden.add_argument(f"--{name}", **settings)


def _placeholder(name: str) -> str:
    if choices := FLAGS[name].metadata.get("choices"):
        return "|".join(str(choice) for choice in choices if choice != "")
    if name.endswith(("_path", "_from")):
        return "PATH"
    return "N" if kind_of(name) is int else "X"


def _or_switch_word(kind: type) -> Callable[[str], Any]:
    def value(word: str) -> Any:
        return word if word.lower() in SWITCH_WORDS and not word.isdigit() else kind(word)

    return value


def at_least(name: str, value: float, least: float) -> None:
    if not value >= least:
        raise InputError(f"--{name} must be at least {least}, not {value}")
