"""The docs' examples run as written, and the command line keeps its promises."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from contextlib import chdir
from importlib import import_module

import pytest
from helpers import LOGS, REFERENCE, ROOT, logs_of, read_json, t7port, tiny_run
from stand_ins import without_downloads

from t7port import Classifier, train
from t7port.cli import COMMANDS
from t7port.commands import demo

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_HERE = [page for page in PAGES if page.name != "events.md"]  # which has a test of its own
START_FROM_A_CLONE = ("README.md", "start.md")  # the others start where `t7port demo .` has run, as start.md says
FIRST_MANUAL = dict(
    re.findall(
        r"^## (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "tests/formats/examples_0.1.md").read_text(), re.MULTILINE | re.DOTALL
    )
)
INSTALLERS = ("pip", "make")


def blocks(text):
    return re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)


def run_examples(text):
    names = {"__name__": "__main__"}
    for language, code in blocks(text):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line.replace("python main.py", "t7port train"), comments=True)
            assert program in INSTALLERS or (program == "t7port" and t7port(*words) == 0), line


@pytest.fixture(scope="module", autouse=True)
def short_runs(tmp_path_factory):
    """The demo and the recipes are made small, and drawn weights stand in for the downloads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "VIDEOS_PER_CLASS", 5)
        patch.setitem(demo.FLAGS, "n_epochs", 1)
        without_downloads(patch, tmp_path_factory.mktemp("hub"))
        yield


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("demo")):
        assert t7port("demo", ".") == 0
    return folder


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
def test_examples_run_in_order(page, request, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "logs", tmp_path / "logs")
    if blocks(page.read_text()) and page.name not in START_FROM_A_CLONE:
        shutil.copytree(request.getfixturevalue("after_the_demo"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run_examples(page.read_text())


@pytest.mark.parametrize("page", FIRST_MANUAL)
def test_the_first_release_s_examples_still_run(page, videos, finished, tmp_path, monkeypatch):
    folders = {"videos": videos, "logs": ROOT / "logs"}
    if page != "README.md":  # which trains its own
        folders["results"] = finished
    for name, source in folders.items():
        shutil.copytree(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    run_examples(FIRST_MANUAL[page])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], anchor


def test_the_design_page_shows_the_real_loop():
    [shown] = re.findall(r"```text\n(def train_batch.*?)```", (ROOT / "docs/design.md").read_text(), re.DOTALL)
    assert textwrap.indent(shown, " " * 8) in (ROOT / "t7port/training/loop.py").read_text()


@pytest.mark.parametrize("crop", ["c", "whole"])
def test_the_onnx_example_agrees_with_predict(videos, tmp_path, monkeypatch, crop):
    [example] = [code for _, code in blocks((ROOT / "docs/models.md").read_text()) if "onnxruntime" in code]
    assert len(example.splitlines()) <= 20 and "t7port" not in example
    monkeypatch.chdir(tmp_path)
    train(**tiny_run(videos, "run", sample_duration=4, frame_stride=3, crop=crop, n_epochs=5))
    assert t7port("convert", "run", "model.onnx") == 0
    for video, rows in Classifier("run").predict(sorted(videos.glob("*/*_000.mp4"))).groupby("video"):
        names = {}
        exec(example.replace("videos/rising/rising_000.mp4", video), names)
        found = dict(zip(names["about"]["labels"], names["scores"]))
        assert found == pytest.approx(dict(zip(rows["label"], rows["score"])), abs=0.03)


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


def test_the_demo_leaves_logs_and_a_report(after_the_demo):
    assert {*LOGS, "report.html"} <= {path.name for path in (after_the_demo / "results").iterdir()}
    assert read_json(after_the_demo / "results/val_accuracy.json")["videos_scored"] == 4
