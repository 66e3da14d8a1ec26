"""The docs' examples run, and the command line keeps its promises."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from helpers import LOGS, REFERENCE, ROOT, logs_of, t7port

from t7port.cli import COMMANDS
from t7port.commands import demo
from t7port.commands.arguments import Parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ONLY_PARSED = ("train", "demo", "reproduce")  # they download weights, take minutes, or need a Lua user's files


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, videos, finished, tmp_path, monkeypatch, capsys):
    for name, source in {"videos": videos, "results": finished, "logs": ROOT / "logs"}.items():
        shutil.copytree(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        exec(code, {"__name__": "__main__"})
        assert capsys.readouterr().out
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(re.sub(r".*main\.py", "t7port train", line), comments=True)
        if program.endswith("t7port") and words[0] in ONLY_PARSED:
            parser = Parser()
            import_module(f"t7port.commands.{words[0]}").configure(parser)
            parser.parse_args(words[1:])
        elif program.endswith("t7port"):
            assert t7port(*words) == 0, line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower()


def test_the_shipped_logs_are_the_recorded_ones():
    assert logs_of(ROOT / "logs/port") == logs_of(ROOT / "logs/lua") == logs_of(REFERENCE / "runs/resnet10")


def test_help_and_analysis_import_no_torch():
    script = """if True:
        import contextlib, sys, t7port.cli
        for name in t7port.cli.COMMANDS:
            with contextlib.suppress(SystemExit):
                t7port.cli.main([name, "--help"])
        assert "numpy" not in sys.modules
        import t7port.analysis.report, t7port.data.batches
        assert "torch" not in sys.modules"""
    screen = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert screen.count("usage: t7port") == len(COMMANDS)
    assert len(re.findall(r"^  --", screen.split("start here:")[1].split("\ndata:")[0], re.MULTILINE)) == 10


def test_opts_parse_has_the_lua_defaults(monkeypatch):
    from t7port.config.records import read_record, to_record

    monkeypatch.syspath_prepend(ROOT)
    ours, lua = to_record(import_module("opts").parse([])), read_record(REFERENCE / "runs/c3d/opts.json")
    given = (REFERENCE / "runs/c3d/flags.txt").read_text()
    for name in set(lua) - {"root_path", "result_path"}:
        assert f"--{name}" in given or ours[name] == pytest.approx(lua[name]), name


def test_a_shortened_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "VIDEOS_PER_CLASS", 3)
    monkeypatch.setitem(demo.FLAGS, "n_epochs", 1)
    assert t7port("demo", tmp_path) == 0
    assert f"the logs are in {tmp_path / 'results'}" in capsys.readouterr().out
    assert {*LOGS, "report.html"} <= {path.name for path in (tmp_path / "results").iterdir()}
