"""docs/events.md, run as it is written."""

import re
import shlex

import pandas as pd
from helpers import ROOT, read_json, t7port


def test_from_a_spreadsheet_to_corrected_events(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/events.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line)
            assert program == "t7port" and t7port(*words) == 0, line
    screen = capsys.readouterr().out
    assert screen.count("event F1") == 2 and "event F1" in (tmp_path / "lab.html").read_text()
    assert list(pd.read_csv("events.csv").columns) == ["path", "label", "start", "end", "confidence"]
    assert (tmp_path / "events.png").exists() and (tmp_path / "rendered/day5.labelled.mp4").exists()
    assert pd.read_csv("long.csv").eval("end - start").min() >= 2 - 1e-6
    # The corrected recording is part of the second run, and none of it was left out.
    assert any("day5" in key for key in read_json("lab2/split.json")["database"])
    assert not (tmp_path / "lab2/left_out.tsv").exists()
