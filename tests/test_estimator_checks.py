"""scikit-learn's own checks of an estimator.

Those about a fixed number of features, sparse input and the wording of errors do not apply to images.
"""

import numpy as np
import pytest
from sklearn.utils import estimator_checks

from pyrapool import Classifier, Sample


class OnRows(Classifier):
    """The checks make tables of numbers. This draws each row as an image, with a band for each number."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = (
            True,
            False,
            False,
        )
        return tags

    def _samples(self, X):
        return [
            row if isinstance(row, Sample) else Sample(np.tile(np.repeat(row, 4), (8, 1)).astype(np.float32))
            for row in np.asarray(X)
        ]


@pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")
@pytest.mark.parametrize(
    "check",
    [
        "check_classifiers_multilabel_output_format_predict",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_dont_overwrite_parameters",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_estimators_unfitted",
        "check_fit_score_takes_y",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_pipeline_consistency",
        "check_readonly_memmap_input",
        "check_set_params",
        "check_supervised_y_no_nan",
        "check_transformers_unfitted",
        "check_valid_tag_types",
    ],
)
def test_scikit_learn(check, tiny):
    estimator = OnRows(
        backbone=tiny["backbone"], tokens=16, views=False, supervised=False, mkl=False, fine_tune=False
    )
    getattr(estimator_checks, check)("OnRows", estimator)
