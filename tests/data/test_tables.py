import csv
import re

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.data import escape_cell, read_dataset, survey
from pyrapool.data.escaping import unescape_cell

CLEAN = "path,label,group,xmin,ymin,xmax,ymax\nin/a.png,007,coil 1,1,2,12,9\nin/b.png,NA,2,,,,\n"
ROWS = [("in/a.png", ("007",), "coil 1", (1, 2, 12, 9)), ("in/b.png", ("NA",), "2", None)]


def rows_of(path, notice):
    samples = read_dataset(path, notice=notice).samples
    return [(s.source.relative_to(path.parent).as_posix(), s.labels, s.group, s.region) for s in samples]


@pytest.fixture
def table(tmp_path):
    def table(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(",12,", ",12.0,"),
        CLEAN.replace(",1,2,12,", ",1.9,2,11.1,"),
        CLEAN.replace(",", ";").replace(";12;", ";12,0;"),
        CLEAN.replace("path,label", "File Name,Class").replace("xmin", "x_min"),
        CLEAN.replace("path", "Image"),
        CLEAN.replace(",,,,", ""),
        CLEAN + CLEAN.splitlines()[0],
        re.sub(r"([^,\n]+)", r' "\1"', CLEAN),
        "\ufeff" + CLEAN,
        "Image\nCoils, week 3; night shift\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(table, heard, text):
    assert rows_of(table(text), heard) == ROWS
    assert heard == []


def test_a_workbook_reads_like_the_clean_table(tmp_path, heard):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("labels")
    header = CLEAN.splitlines()[0].split(",")
    for row in [
        ["Coils"],
        [],
        header,
        ["in/a.png", "007", "coil 1", 1.125, 2.0, 12, 9],
        ["in/b.png", "NA", 2],
    ]:
        sheet.append(row)
    book.create_sheet("old").append(header)
    book.save(tmp_path / "t.xlsx")
    assert rows_of(tmp_path / "t.xlsx", heard) == ROWS
    assert "'labels' only, not 'old'" in heard.text


def test_text_in_a_workbook_may_hold_a_thousands_mark(tmp_path, heard):
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "xmin", "ymin", "xmax", "ymax"])
    book.active.append(["a.png", "x", 0, 0, "1.130", 5])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match=r"row 2: xmax is '1\.130'"):
        read_dataset(tmp_path / "t.xlsx", notice=heard)


def test_labels_makes_the_task_multilabel(table, heard):
    dataset = read_dataset(table("path,labels\na.png,x | y|x\nb.png,\n"), notice=heard)
    assert dataset.multilabel
    assert [sample.labels for sample in dataset.samples] == [("x", "y"), ()]


def test_all_bad_rows_are_named_at_once(table, put, heard):
    put("a.png")
    rows = {
        "a.png,x,0,0,99,99": None,
        "gone.png,x": "no such file",
        "a.png,": "label of a.png is empty",
        ",x": "path is empty",
        "a.png,x,3.5,3,3.5,9": "is empty",
        "a.png,x,20,0,30,5": "outside the image",
        "a.png,x,1,2,3,": "ymax is empty",
        "a.png,x,1,2,3,nan": "ymax is 'nan'",
        'a.png,x,1,2,"1,234",5': "thousands or decimals",
        "a.png,x,0.1,0.2,0.5,0.9": "fractions",
        "a.png,#N/A": "failed formula",
        "a.png,x,y,1,2,3,4": "more cells",
    }
    with pytest.raises(DataError) as refusal:
        read_dataset(table("\n".join(["path,label,xmin,ymin,xmax,ymax", "", *rows])), notice=heard)
    heading, *lines = str(refusal.value).splitlines()
    assert "11 rows" in heading
    for number, (line, cause) in enumerate(zip(lines, list(rows.values())[1:], strict=True), 4):
        assert f"row {number}:" in line
        assert cause in line


def test_a_survey_names_the_row_of_a_missing_file(table, heard):
    samples = read_dataset(table("path,label\n\ngone.png,ok\n"), notice=heard).samples
    assert "t.csv, row 3: " in str(survey(samples, Run(threads=1))[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("path,label\n", "no labelled images"),
        ("a.png,x\n", "no column 'path'. Found: a.png, x"),
        ("path;kind\na.png;x\n", "no column 'label'. Found: path, kind"),
        ("path,label,labels\n", "has both"),
        ("path,label,Label\n", "two columns"),
        ("path,label,xmin,ymin\n", "no column xmax, ymax"),
        ('path,label,note\na.png,x,"5 mm\nb.png,y,\n', "row 2: a cell never ends"),
        ("path,label\na.png,x\0\n", "row 2: .*control character"),
        ('path,label\na.png,"x\nb.png,y"\n', "row 2: label runs over several lines"),
        ("path;label;xmin;ymin;xmax;ymax\na.png;x;0;0;1.234;5\n", "thousands or decimals"),
    ],
)
def test_an_unclear_table_is_refused(table, heard, text, message):
    with pytest.raises(DataError, match=message):
        read_dataset(table(text), notice=heard)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_get_the_remedy(table, heard, encoding):
    with pytest.raises(DataError, match="Save it as CSV UTF-8"):
        read_dataset(table("path,label\na.png,café\n", encoding), notice=heard)


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
def test_other_spreadsheets_get_the_remedy(tmp_path, heard, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(DataError, match=r"Save it.* as \.xlsx"):
        read_dataset(tmp_path / name, notice=heard)


def test_a_table_past_the_limit_is_refused(table, heard, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", len(CLEAN) - 1)
    with pytest.raises(DataError, match="limit"):
        read_dataset(table(CLEAN), notice=heard)


def test_likely_slips_get_a_notice(table, heard):
    rows_of(table("path,label,group,shift\na.png,Scratch,1,x\nb.png,scratch,,x\nc.png,a|b,2,x\n"), heard)
    for words in ["'Scratch' and 'scratch'", "not used: shift", "no group in 1 row", "'a|b' is taken as one"]:
        assert words in heard.text


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "-1+2", "@a", "\t1", " =1", "'=1"])
def test_formulas_get_an_apostrophe(text):
    assert escape_cell(text) == "'" + text


@pytest.mark.parametrize("text", ["", "a=1", "-1", "'tis", "<b>x</b>"])
def test_other_cells_stay_as_they_are(text):
    assert escape_cell(text) == text


@given(st.text("'=+-@\t 1a", max_size=5))
def test_unescaping_undoes_escaping(text):
    assert unescape_cell(escape_cell(text)) == text


@given(
    st.lists(st.text("'\"=-@,;1aé", min_size=1, max_size=6), min_size=2, unique=True), st.sampled_from(",;\t")
)
def test_predictions_read_back_as_a_table(tmp_path_factory, labels, delimiter):
    path = tmp_path_factory.mktemp("results") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["path", "label", "confidence", "unknown", "novelty", "error", "score:path"])
        writer.writerows([escape_cell(f"{x}.png"), escape_cell(x), 0.9, "false", 0.1, "", -1] for x in labels)
    notices = []
    samples = read_dataset(path, notice=notices.append).samples
    assert [(sample.name, sample.labels) for sample in samples] == [(f"{x}.png", (x,)) for x in labels]
    assert [notice for notice in notices if "spell them alike" not in notice] == []


def test_with_no_good_class_an_image_may_be_ok_and_more(put, heard):
    (table := put("a.png", "b.png") / "t.csv").write_text("path,label\na.png,ok\na.png,wave\nb.png,wave")
    with pytest.raises(DataError, match="as good and as something else"):
        read_dataset(table, notice=heard)
    assert read_dataset(table, no_good=True, notice=heard).samples[0].labels == ("ok", "wave")
