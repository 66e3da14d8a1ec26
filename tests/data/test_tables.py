"""Tables as other programs write them, on videos of 60 frames at 10 a second."""

import datetime
import json
import sys

import av
import openpyxl
import pytest
from helpers import picture, t7port
from loading import load, names, segments

from t7port.data.annotations import read_annotation
from t7port.data.annotations.labels import checked_labels, read_labels
from t7port.errors import InputError


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    for name, shift in (("s1.mp4", 0), ("s2.mp4", 100)):
        with av.open(str(root / name), "w") as container:
            stream = container.add_stream("libx264", 10, width=48, height=32)
            for i in range(60):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(i + shift), "rgb24")))
            container.mux(stream.encode())
    return root


@pytest.fixture
def read(root, tmp_path):
    def read(text, name="t.csv", **flags):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(root, tmp_path / name, **flags)

    return read


BORIS = "Observation id\tMedia file\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"


@pytest.mark.parametrize(
    "text",
    [
        "video_path,label,start_frame,end_frame\ns1.mp4,sit,0,19\ns2.mp4,walk,30,59\n",
        "video,label,start,stop\ns1.mp4,sit,0,2\ns2.mp4,walk,3,6\n",
        BORIS + "o1\ts1.mp4\tm1\tsit\tSTATE\t0.0\t2.0\no2\ts2.mp4\tm1\twalk\tSTATE\t3.0\t6.0\n",
        "File Name;Behaviour;Onset [ms];Duration (sec.)\ns1;sit;0;2\ns2;walk;3000;3\n",
        "Clip,Action,FirstFrame,Length in frames\ns1,sit,0,20\ns2,walk,30,30\n",
        "id,class_id,class_name,where,startTime,end_min,end_frame\n1,0,sit,C:\\d\\s1.mp4,0,0:02,1\n2,1,walk,s2.mp4,3,0.1,1\n",
    ],
    ids=range(6),
)
def test_headings_by_their_synonyms_and_units(read, text):
    assert segments(read(text)) == [("s1.mp4", "sit", 0, 19), ("s2.mp4", "walk", 30, 59)]


def test_two_segments_of_a_video_in_frames(read):
    dataset = read("video_path,label,start_frame,end_frame\ns1.mp4,sit,0,19\ns1.mp4,walk,30,59\n")
    assert segments(dataset) == [("s1.mp4", "sit", 0, 19), ("s1.mp4", "walk", 30, 59)]


@pytest.mark.parametrize(
    "heading, yes, no", [("partition", "val", "train"), ("is_valid", "True", "0"), ("mode", "val", "Train")]
)
def test_subset_columns(read, heading, yes, no):
    dataset = read(f"video,label,{heading}\ns1.mp4,sit,{yes}\ns2.mp4,sit,{no}\n")
    assert (names(dataset, "validation"), names(dataset, "training")) == (["s1.mp4"], ["s2.mp4"])


def test_label_studio_and_what_is_said_about_columns(read, tmp_path):
    dataset = read("annotator,choice,id,lead_time,video\n1,sit,1,3.2,upload/0a1b2c3d-s1.mp4\n")
    assert segments(dataset) == [("s1.mp4", "sit", 0, 59)]
    assert (
        dataset.notes[0] == f"{tmp_path}/t.csv: columns taken: path=video, label=choice; left: annotator, id, lead_time"
    )
    assert "unused under --video_path: 1 .mp4" in dataset.notes


def test_columns_settles_the_rest(read):
    text = "Datei,Verhalten,label,von,bis,Tier\ns1,sitzen,x,1,2,m\n"
    dataset = read(text, columns="path=datei,label=Verhalten,start=von,end=bis,group=Tier")
    assert segments(dataset) == [("s1.mp4", "sitzen", 10, 19)] and dataset.annotated[0].entry.group == "m"
    assert segments(read("path,label,start\ns1,a,3\n", columns="start=")) == [("s1.mp4", "a", 0, 59)]
    for columns, cause in (("file=Datei", "expected ROLE=HEADING"), ("path=Datei,label=Nix", "no column 'Nix'")):
        with pytest.raises(InputError, match=cause):
            read(text, columns=columns)


def test_an_empty_segment_is_left_out_and_reported(read):
    dataset = read("path,label,start,end\ns1.mp4,a,0,0\ns1.mp4,a,1.05,1.05\ns2.mp4,b,0,1\n")
    assert segments(dataset) == [("s2.mp4", "b", 0, 9)]
    assert [item.cause for item in dataset.left_out] == [
        "the segment at 0 s is empty",
        "the segment at 1.05 s is empty",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_excels_encodings(read, encoding):
    assert read("path\tlabel\r\ns1\tmontée\r\ns2\tFuß – €\r\n".encode(encoding), "t.txt").labels == [
        "Fuß – €",
        "montée",
    ]


def test_workbooks(root, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in (["Scored in May"], [], ["File", "Label", "Start", "End"], ["s1", 7, 1.5, datetime.time(0, 0, 4)]):
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "t.xlsx")
    assert segments(load(root, tmp_path / "t.xlsx")) == [("s1.mp4", "7", 15, 39)]
    book["empty"].append(["more"])
    book.save(tmp_path / "two.xlsx")
    (tmp_path / "bad.xlsx").write_text("path,label")
    for name, cause in (("two.xlsx", "2 sheets have content"), ("bad.xlsx", "cannot be read as a workbook")):
        with pytest.raises(InputError, match=cause):
            load(root, tmp_path / name)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="needs the excel extra"):
        load(root, tmp_path / "t.xlsx")


def kinetics(subset="training", label="a", **more):
    return json.dumps(
        {"labels": ["a"], "database": {"s1": {"subset": subset, "annotations": {"label": label}, **more}}}
    )


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("t.csv", "path,label,start\ns1,a,3\n", "no column gives the end"),
        ("t.csv", "path,label,start,end\ns1,a,3,\n", "line 2: a start with no end"),
        ("t.csv", "path,label,bout_start_ticks,bout_end_ticks\ns1,a,3,4\n", "may be the start of a segment"),
        ("t.csv", "path,label,start_frame,end_s\ns1,a,3,4\n", "partly in frames"),
        ("t.csv", "path,label,start_frame,end_frame\ns1,a,3.5,4\n", "not a frame number"),
        ("t.csv", "path,label,start,end\ns1,a,,4\n", "line 2: the segment has no start"),
        ("t.csv", "path,kind\ns1,a\n", "none of path, kind is known as the label; use --columns"),
        ("t.csv", "path,action,activity\ns1,a,b\n", "could both be the label"),
        ("t.csv", 'path,label\ns1,"a, b"\ns2,a\n', "list of labels"),
        ("t.csv", "path,label\ns1,a|b\n", "list of labels"),
        ("gestures-train-quick-testing.csv", "s1;sit\ns2;walk\n", "gives two subsets, training and testing"),
        ("offsets.txt", "rec1 2 5 0\nrec2 1 6 1\n", "'folder first count label'"),
        ("t.json", kinetics("trian"), "the subset 'trian'"),
    ],
    ids=range(13),
)
def test_refusals(read, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(text, name)


def test_json_as_people_write_it(read, root, tmp_path):
    assert segments(read(kinetics("Train", "A", video_path=f"..\\{root.name}\\s2"), "t.json")) == [
        ("s2.mp4", "a", 0, 59)
    ]
    (tmp_path / "t.json").write_text(kinetics("trian"))
    assert read_annotation([str(tmp_path / "t.json")], lua_only=True).entries[0].subset == "validation"


def test_a_name_that_starts_with_a_hash_is_no_comment(tmp_path):
    (tmp_path / "run_test_split1.txt").write_text("# made in 2011\n#20_run_f_cm_np1_le_med_0.avi 1 \nb.avi 2 \n")
    assert [entry.key for entry in read_annotation([str(tmp_path)]).entries] == ["#20_run_f_cm_np1_le_med_0", "b"]


def test_check_names_what_is_wrong_with_segments(root, tmp_path, capsys):
    (tmp_path / "t.csv").write_text("path,label,start,end\ns1,a,0,2\ns1,b,1.5,3\ns1,b,3,4\ns2,a,5,9\ns2,b,7,8\n")
    assert (
        t7port("check", video_path=root, annotation_path=tmp_path / "t.csv", sheet=tmp_path / "s.png", n_threads=0) == 1
    )
    screen = capsys.readouterr().out
    assert "training segments" in screen and "segment frames: shortest 10, median 12.5, longest 20" in screen
    assert f"different labels: 1\n  {root}/s1.mp4: a from 0 to 2 s and b from 1.5 to 3 s" in screen
    assert f"of their video: 1\n  {root}/s2.mp4: a from 5 to 9 s; it ends at 6 s" in screen
    assert "the segment 7 to 8 holds none of its frames" in screen


@pytest.mark.parametrize("ending", [".txt", ".csv"])
@pytest.mark.parametrize(
    "text",
    [
        "0,walk\n1,big run\n",
        "id,name\n2,big run\n1,walk",
        "Label\r\nwalk\r\n\r\nbig run",
        'class;index\nwalk;0\n"big run";1\n',
    ],
)
def test_label_lists(tmp_path, text, ending):
    (tmp_path / f"labels{ending}").write_text(text)
    assert read_labels(str(tmp_path / f"labels{ending}")) == ["walk", "big run"]


@pytest.mark.parametrize(
    "text", ['["w", "r"]', '{"1": "r", "0": "w"}', '{"r": 1, "w": 0}', '{"id2label": {"0": "w", "1": "r"}}']
)
def test_labels_in_json(tmp_path, text):
    (tmp_path / "labels.json").write_text(text)
    assert read_labels(str(tmp_path / "labels.json")) == ["w", "r"]


def test_labels_that_would_misname_classes_are_refused(tmp_path):
    for text, cause in (
        ("0,a\n2,b\n", "number 2 where 1 is due"),
        ("a\nb\na\n", "listed twice"),
        ("NaN,a\n1,b\n2,c", "neither a numbered class"),
        ("0,a\nb\n2,c", "on every line"),
    ):
        (tmp_path / "labels.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_labels(str(tmp_path / "labels.txt"))
    assert checked_labels(["run", "walk"], ["courir", "Walk"], "l.txt") == ["courir", "Walk"]
    assert checked_labels([], ["walk", "run"], "l.txt") == ["walk", "run"]
    with pytest.raises(InputError, match="l.txt: lists 'Walk' as class 0, but the model has it as class 1"):
        checked_labels(["run", "walk"], ["Walk", "run"], "l.txt")
