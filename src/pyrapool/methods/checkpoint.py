"""The state of a long training, as one safetensors file from which it resumes."""

import json
from dataclasses import dataclass
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pyrapool.core.errors import OutputError
from pyrapool.core.run import Progress
from pyrapool.methods.method import CheckpointFile

Tensors = dict[str, Tensor]


@dataclass
class Checkpoint:
    """Saves and restores the state of one training.

    Attributes:
        file: where it is kept; with `None`, nothing is.
        fingerprint: stands for the data, settings and seed. A file with another one is not resumed from.
    """

    file: CheckpointFile | None
    fingerprint: str
    progress: Progress

    def write(self, facts: dict[str, Any], groups: dict[str, Tensors]) -> None:
        """Saves JSON `facts` and named groups of tensors. A failure gives a notice, and ends the saving."""
        if self.file is None:
            return
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        header = json.dumps({"fingerprint": self.fingerprint, "facts": facts})
        try:
            self.file.write(self.file.path, save(tensors, {"checkpoint": header}))
        except OutputError as error:
            self.progress.notice(f"Training goes on without a checkpoint. {error}")
            self.file = None

    def read(self) -> tuple[dict[str, Any], dict[str, Tensors]] | None:
        """What `write` was last given, if that was in a run like this one."""
        if self.file is None or not self.file.path.is_file():
            return None
        groups: dict[str, Tensors] = {}
        try:
            with safe_open(self.file.path, "pt") as file:
                header = json.loads(file.metadata()["checkpoint"])
                if header["fingerprint"] != self.fingerprint:
                    self.progress.notice(
                        f"The checkpoint {self.file.path} is of other data, settings or seed: "
                        "starting afresh."
                    )
                    return None
                for key in file.keys():  # noqa: SIM118 - it is not a dict
                    group, name = key.split("/", 1)
                    # A copy, so that the file is not left mapped: Windows could not replace it.
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
                return header["facts"], groups
        except (SafetensorError, OSError, ValueError, KeyError, TypeError):
            self.progress.notice(f"The checkpoint {self.file.path} cannot be read: starting afresh.")
            return None
