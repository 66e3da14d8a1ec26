import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t7port.data.annotations import read_annotation
from t7port.data.annotations.entries import Span
from t7port.data.annotations.labels import read_labels
from t7port.data.annotations.lists import mmaction_rows
from t7port.data.annotations.tables import table_rows
from t7port.errors import InputError


@pytest.fixture
def read(tmp_path):
    """Write the files, and give (name, label, subset) of each video in the one file or the folder."""

    def read(files, split=1):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        found = read_annotation([str(tmp_path / name if len(files) == 1 else tmp_path)], split)
        read.annotation = found
        return [
            (e.name, found.labels[e.spans[0].label] if e.spans[0].label >= 0 else None, e.subset) for e in found.entries
        ]

    return read


def test_ucf_lists(read):
    files = {
        "classInd.txt": "1 Yoyo\r\n2 HandstandPushups\r\n",
        "trainlist02.txt": "Split 2\r\nHandStandPushups/v_a.avi 2\r\n\r\n",
        "testlist02.txt": "\ufeffYoyo/v_b.avi\r\n",
    }
    expected = [("HandStandPushups/v_a.avi", "HandstandPushups", "training"), ("Yoyo/v_b.avi", "Yoyo", "validation")]
    assert read(files, 2) == expected
    assert read.annotation.labels == ["Yoyo", "HandstandPushups"]
    with pytest.raises(InputError, match="need trainlist03.txt"):
        read(files, 3)


def test_hmdb_splits(read):
    files = {
        "ride_bike_test_split1.txt": "a (1).avi 1 \nb.avi 0 \nc.avi 2 \n",
        "ride_bike_test_split2.txt": "b.avi 1 \n",
    }
    assert read(files) == [
        ("ride_bike/a (1).avi", "ride_bike", "training"),
        ("ride_bike/c.avi", "ride_bike", "validation"),
    ]
    assert read(files, 2) == [("ride_bike/b.avi", "ride_bike", "training")]


def test_kinetics_csvs(read):
    files = {
        "test.csv": "youtube_id,time_start,time_end,split\n--6bJ,17,27,test\n",
        "val.csv": 'label,youtube_id,time_start,time_end,split,is_cc\n"a, b",xyz,417,427,val,0\n',
    }
    assert read(files) == [
        ("test/--6bJ_000017_000027", None, "testing"),
        ("a, b/xyz_000417_000427", "a, b", "validation"),
    ]


def test_mmaction_lists(read):
    files = {
        "x_train_list.txt": "cats/a b 30 1\ndogs/c 12 0\n",
        "x_val_list.txt": "cats/d.mp4 1\n",
        "label_map.txt": "x",
    }
    assert read(files) == [
        ("cats/a b", "cats", "training"),
        ("dogs/c", "dogs", "training"),
        ("cats/d.mp4", "cats", "validation"),
    ]
    assert read.annotation.labels == ["dogs", "cats"]


def test_pytorch_json(read):
    video = {"subset": "training", "video_path": "/data/v", "annotations": {"label": "b", "segment": [1, 31]}}
    assert read({"a.json": json.dumps({"labels": ["a", "b"], "database": {"v": video}})}) == [
        ("/data/v", "b", "training")
    ]
    assert read.annotation.entries[0].spans == (Span(1, 1, 30, "frames"),)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,subset,start,end\na/1.mp4,cat,train,1.5,62\n2.mp4,dog,val,,\n",
        "a/1.mp4,cat,train,1.5,62\n2.mp4,dog,val",
        "\ufeffMy videos;;;;\r\n\r\nFile;Class;Split;Start;End\r\n"
        "a\\1.mp4;cat;Train;1,5;1:02\r\n;;;;\r\n2.mp4; dog ;VAL;;\r\n",
        "end\tnotes\tlabel\tstart\tpath\tsubset\n62\t\tcat\t1.5\t./a/1.mp4\ttraining\n\tx\tdog\t\t2.mp4\tvalidation\n",
    ],
)
def test_a_table_as_people_save_it(read, text):
    assert read({"list.csv": text}) == [("a/1.mp4", "cat", "training"), ("2.mp4", "dog", "validation")]
    assert [entry.spans[0][1:] for entry in read.annotation.entries] == [(1.5, 62, "seconds"), (0, 0, "")]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a.mp4 0 3\nb.mp4 1 2\n", "line 1: a.mp4 has several labels; multi-label"),
        ("path,label\na.mp4,x\na.mp4,y\n", "line 3: .* multi-label"),
        ("path,label\na.mp4,a;b\nb.mp4,a\n", "line 2: 'a;b' is a list of labels"),
        ("path,label,subset\na.mp4,x,dev\n", "line 2: the subset 'dev'"),
        ("path,label,subset\na.mp4,x,train\nb.mp4,x,\n", "line 3: no subset"),
        ('path,label,start,end\na.mp4,x,0,"1,234"\n', "decimal or a thousands comma"),
        ("path,label,start,end\na.mp4,x,5,2\n", "ends .* before it starts"),
        ("path,label\na.mp4,\n", "line 2: no label"),
        ("path,label\n", "lists no videos"),
        ("hello\n", "not a known annotation format"),
        ("path,label\né.mp4,x\n".encode("utf-16-le"), "not text in UTF-8"),
        (
            '{"labels": ["a"], "database": {"v": {"subset": "training", "annotations": {"label": "b"}}}}',
            "'b' is missing",
        ),
        ('{"labels": ["a"], "database": {"v": 3}}', "video 'v': expected"),
        ('{"results": {}}', "predictions"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(15),
)
def test_refusals_name_the_file_and_cause(read, text, cause):
    with pytest.raises(InputError, match=f"list.txt.*{cause}"):
        read({"list.txt": text})


@pytest.mark.parametrize("text", ["cat\r\n\r\nbig dog\r\n", "2 big dog\n1 cat\n", "0,cat\n1,big dog"])
def test_label_files(tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    assert read_labels(str(tmp_path / "labels.txt")) == ["cat", "big dog"]


names = st.text('ab ,;"é=-', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(names.map("{}.mp4".format), names.filter({",", ";"}.isdisjoint)), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_tables_round_trip(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("path", "label"), *rows])
    assert [(row.name, row.label) for row in table_rows(text.getvalue(), "t.csv", {}, [])] == rows


@given(
    st.lists(st.sampled_from(["path", "label", "end", "youtube_id", "a.mp4", "7", '"', *",;\t \n\n#:.²\0"])).map(
        "".join
    )
)
def test_any_text_gives_rows_or_our_error(text):
    try:
        rows = table_rows(text, "t.txt", {}, []) or mmaction_rows(text, "t.txt", [])
    except InputError as error:
        assert str(error).startswith("t.txt")
    else:
        assert all(row.where.startswith("t.txt, line") for row in rows)
