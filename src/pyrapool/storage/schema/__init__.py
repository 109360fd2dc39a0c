"""The schema of the model file: every record, its keys and their types. Changing one takes a new format.

A record is a JSON object whose `kind` names one of this package's classes. `builds` is the class that holds
it in memory, whose constructor takes the record's keys, and which has them as attributes; `attributes` gives
those that it calls otherwise. So renaming a class or an attribute changes its record, but not the format.
"""

from pyrapool.storage.schema.base import FileRecord
from pyrapool.storage.schema.model import Model

__all__ = ["FORMAT_VERSION", "FileRecord", "Model"]

FORMAT_VERSION = 3
