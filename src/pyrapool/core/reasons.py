"""The verdicts, and the reasons for which a part does not pass.

A controller and an ONNX graph are given each one's index, so new ones go at the end.
"""

VERDICTS = ("pass", "fail", "review")
PASS, FAIL, REVIEW = range(3)

REASONS = (
    "",  # A pass has none.
    "defect",
    "missing",
    "colour",
    "size",
    "position",
    "rule",
    "no-part",
    "out-of-view",
    "unknown",
    "unreadable",
    "unvalidated",
    "late",
    "overrun",
    "stuck",
    "no-image",
    "no-recipe",
    "no-model",
    "no-record",
    "frame-size",
)
