import numpy as np
import pytest

from pyrapool.inference.drawing import RED, Mark, overlay


@pytest.mark.parametrize("names", [("Grübchen", "Gräbchen"), ("割れ", "傷み"), ("скол", "брак"), ("ł", "ş")])
def test_captions_in_any_script_differ_where_their_names_do(names):
    """A font draws the same empty box for every character that it lacks."""
    drawn = [overlay([Mark((20, 40, 60, 80), None, name, RED)], (128, 128), (128, 128)) for name in names]
    assert not np.array_equal(*drawn)
