"""From the files that users have to samples, and from samples to pixels."""

from pyrapool.data.dataset import Dataset, read_dataset
from pyrapool.data.decoding import decode_bytes, read_image
from pyrapool.data.decoding.sizes import upright_size
from pyrapool.data.escaping import escape_cell
from pyrapool.data.inputs import read_inputs
from pyrapool.data.loading import as_sample, load_sample
from pyrapool.data.messages import list_problems
from pyrapool.data.planes import parse_planes
from pyrapool.data.rasterising import rasterise
from pyrapool.data.surveying import Survey, survey

__all__ = [
    "Dataset",
    "Survey",
    "as_sample",
    "decode_bytes",
    "escape_cell",
    "list_problems",
    "load_sample",
    "parse_planes",
    "rasterise",
    "read_dataset",
    "read_image",
    "read_inputs",
    "survey",
    "upright_size",
]
