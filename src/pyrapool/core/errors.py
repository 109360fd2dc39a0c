"""Mistakes that a user can mend. Each message names the file or setting, the cause and the remedy."""

from pyrapool.core.wording import for_reader


class PyrapoolError(ValueError):
    """Base of every error that the command shows as a plain message, without a traceback."""

    def __str__(self) -> str:
        return for_reader(super().__str__())


class DataError(PyrapoolError):
    """An image, folder or table cannot be used."""


class NoLabelsError(DataError):
    """A folder holds images, but nothing that gives their classes."""


class SettingsError(PyrapoolError):
    """A method, preset or setting is unknown or has a bad value."""


class ModelFileError(PyrapoolError):
    """A model file cannot be read."""


class WeightsError(PyrapoolError):
    """A backbone cannot be fetched or used."""


class OutputError(PyrapoolError):
    """A result cannot be written where it was asked for."""


class TrainingError(PyrapoolError):
    """Training cannot go on."""


class Notice(UserWarning):
    """Something that the user should know, though the work goes on."""


def first_line(error: BaseException) -> str:
    """Gives the gist of a library's error, to quote as the cause in one of ours."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
