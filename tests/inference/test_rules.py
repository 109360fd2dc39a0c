import numpy as np
import pytest
from openpyxl import Workbook

from pyrapool import PyrapoolError, Region
from pyrapool.core.detection import Detection
from pyrapool.inference.findings import measure
from pyrapool.inference.objects import painted_out, sized
from pyrapool.inference.rules import Rule, Size, excused_objects
from pyrapool.inference.rules_file import read_rules

CLASSES = ("crack", "pit", "Rißé")
FRAME = Region(0, 0, 400, 300)


def bar(label, x, y, length, masked=True):
    mask = np.ones((2, length), bool) if masked else None
    return measure(Detection(label, 0.9, (x, y, x + length, y + 2), mask), CLASSES, 0.1)


def excused(findings, *rules, largest=None):
    return list(excused_objects(sized(findings, FRAME, 0.5), (), rules, 0.1, largest or {}))


def test_a_small_finding_is_ignored_and_the_rest_are_counted():
    cracks, pit = [bar(0, 20, 20, 19), bar(0, 20, 60, 20), bar(0, 20, 100, 90)], bar(1, 200, 200, 3)
    assert excused([*cracks, pit]) == [False] * 4
    assert excused([*cracks, pit], Rule("crack", 2, "mm")) == [True, False, False, False]
    assert excused(cracks, Rule("crack", 20, "px", 1)) == [True, False, False]
    assert excused(cracks, Rule("crack", 20, "px", 2)) == [True] * 3
    assert excused(cracks, Rule("crack", 0.41, "mm2")) == excused(cracks, Rule("crack", 41, "px2"))
    assert excused(cracks, Rule("crack", 41, "px2")) == [True, True, False]
    assert excused([*cracks, pit], Rule("crack", max_count=None)) == [True, True, True, False]


def test_what_may_be_larger_than_it_measures_is_not_ignored():
    rule = Rule("crack", 30, "px")
    assert excused([bar(0, 20, 20, 20), bar(0, 47, 22, 20)], rule) == [False, False]
    assert excused([bar(0, 20, 20, 20), bar(0, 57, 22, 20)], rule) == [True, True]
    assert excused([bar(0, 0, 20, 20), bar(0, 380, 20, 20), bar(0, 100, 298, 20)], rule) == [False] * 3
    assert excused([measure(Detection(0, 1, (10, 10, 35, 35)), CLASSES, None)], rule) == [False]


def test_a_counted_finding_is_excused_only_up_to_a_size():
    pits = [bar(1, 20, 20, 10), bar(1, 20, 60, 30)]
    assert excused(pits, Rule("pit", max_count=3), largest={"pit": (10, 20)}) == [True, False]
    assert excused(pits, Rule("pit", max_count=3, max_size=Size(2, "mm"))) == [True, False]
    assert (
        excused(pits, Rule("pit", max_count=3, max_size=Size(3, "mm")), largest={"pit": (10, 20)})
        == [True] * 2
    )


def test_a_defect_that_is_joined_to_an_allowed_one_is_not_excused_with_it():
    pit, rules = sized([bar(1, 20, 20, 10)], FRAME, 0.5), [Rule("pit", max_count=1)]
    assert excused_objects(pit, ["crack"], rules, None, {}) == (False,)
    assert excused_objects(pit, ["crack"], [*rules, Rule("crack", max_count=None)], None, {}) == (True,)


def test_touching_objects_count_one_by_one():
    pair = np.hypot(*np.mgrid[-9:10, -9:10]) < 9.5
    pair = measure(Detection(1, 0.9, (50, 50, 88, 69), np.hstack([pair, pair])), CLASSES, None)
    assert [excused([pair], Rule("pit", max_count=most)) for most in (1, 2)] == [[False], [True]]


def test_an_excused_finding_accounts_for_its_own_pixels_and_not_for_a_stain_round_it():
    pixels, pit = np.full((60, 80), 0.5, np.float32), bar(1, 36, 30, 8)
    pixels[15:45, 20:60] = 0.3
    stained = pixels.copy()
    pit.box.cut(pixels)[:] = 1
    assert np.allclose(painted_out(pixels, [pit]), stained, atol=1e-6)


@pytest.mark.parametrize("left", [0, 30])
def test_a_pit_is_painted_out_with_the_surfaces_own_grain(left):
    rows, columns = np.mgrid[:80, :90]
    ribbed = np.dstack([0.5 + 0.1 * np.sin(rows) + columns / 1000] * 3).astype(np.float32)
    pixels, box = ribbed.copy(), Region(left, 30, left + 18, 48)
    box.cut(pixels)[:] = 0
    pit = measure(Detection(0, 1, box, np.ones((18, 18), bool)), ("pit",), None)
    assert np.allclose(painted_out(pixels, [pit]), ribbed, atol=0.01)


def read(tmp_path, text, has_scale=True):
    (tmp_path / "rules.csv").write_bytes(text.encode())
    return read_rules(tmp_path / "rules.csv", CLASSES, has_scale, print)


@pytest.mark.parametrize(
    "text",
    [
        "label,ignore_below,max_count\ncrack,0.5 mm,0\npit,0.02 mm2,3\nRißé,,any\n",
        "\ufeffLimits\r\n\r\nClass;Ignore below;Max count;Note\r\ncrack;0,5MM;;by drawing\r\n"
        " pit ;0,02 mm²;3,0\r\nRiße\u0301;0;Any\r\n",
    ],
)
def test_a_rules_file_as_people_save_it(tmp_path, text):
    rules = Rule("crack", 0.5, "mm"), Rule("pit", 0.02, "mm2", 3), Rule("Rißé", max_count=None)
    assert read(tmp_path, text) == rules


def test_the_largest_size_has_units_too(tmp_path):
    rules = read(tmp_path, "label;max_count;Max size\npit;3;0,8 mm²\ncrack;1;\n")
    assert [rule.max_size for rule in rules] == [Size(0.8, "mm2"), None]
    with pytest.raises(PyrapoolError, match="line 2"):
        read(tmp_path, "label,max_count,max_size\npit,3,big\n")


def test_a_workbook_and_a_file_with_no_rules(tmp_path):
    book = Workbook()
    for row in (["label", "max_count"], ["pit", 2.0]):
        book.active.append(row)
    book.save(tmp_path / "rules.xlsx")
    assert read_rules(tmp_path / "rules.xlsx", CLASSES, False, print) == (Rule("pit", max_count=2),)
    assert read(tmp_path, "label,ignore_below,max_count\n") == ()


def test_every_wrong_line_is_named(tmp_path):
    lines = ["crak,,", "pit,5,", "pit,-1 px,", "pit,1 mm,", "pit,,1.5", "pit,0,5 px,1", 'pit,"1,500 px",']
    with pytest.raises(PyrapoolError) as refusal:
        read(tmp_path, "\n".join(["label,ignore_below,max_count", *lines, "crack,,1", "crack,,2"]), False)
    causes = ["Did you mean 'crack'", "Give a length", "Give a length", "takes a scale", "whole number"]
    causes += ["more cells", "thousands or decimals", "has a rule already"]
    problems = str(refusal.value).splitlines()[1:]
    for problem, number, cause in zip(problems, [*range(2, 9), 10], causes, strict=True):
        assert problem.startswith(f"  line {number}: ")
        assert cause in problem


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,max_count,max_length\npit,1,3 mm", "'max_length' is not known"),
        ("label,max_count,Max count\npit,1,2", "given twice"),
        ("label,max_count,\npit,1,3 mm", "no header"),
        ("crack:\n  max_count: 1", "no line is the header"),
        ("", "no line is the header"),
    ],
)
def test_a_limit_that_would_not_be_applied_is_refused(tmp_path, text, cause):
    with pytest.raises(PyrapoolError, match=cause):
        read(tmp_path, text)
