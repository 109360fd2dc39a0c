import pytest

from pyrapool import Classifier, PyrapoolError
from pyrapool.core.run import Progress
from pyrapool.core.wording import for_reader, on_the_command_line


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("Give --no-good.", "Give `no_good=True`."),
        ("Give `--good 'a b'`.", "Give `good='a b'`."),
        ("Add `--format masks`.", "Add `read_dataset(format='masks')`."),
        ("`--set views=false` (--false-rejects)", "`views=False` (`false_rejects`)"),
        ("a --good.png, b--good/c.png", "a --good.png, b--good/c.png"),
    ],
)
def test_options_are_spelt_as_their_reader_types_them(written, in_python):
    assert for_reader(written) == in_python
    with on_the_command_line():
        assert for_reader(written) == written


def test_errors_and_notices_in_python_name_no_flag(stripes):
    with pytest.raises(PyrapoolError, match="`good` and `no_good=True` contradict"):
        Classifier(good="down", no_good=True).fit(*stripes(1))
    with pytest.warns(UserWarning, match="`detect=True`"):
        Progress().notice("Give --detect.")
