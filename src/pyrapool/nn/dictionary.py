"""Masci's learned dictionary, alone and under its pyramids."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.cells import Grid
from pyrapool.nn.activations import Activation, activation_layer
from pyrapool.nn.fused import projected_maxima
from pyrapool.nn.kernel import CellEdges, is_traced, map_sizes
from pyrapool.nn.pyramid import Partial, PyramidPooling

# What part of an image adds to each of several pyramids: a `Partial` for each of its finest grids.
PyramidPartials = list[list[Partial]]


class MLPDict(nn.Module):
    """Codes each pixel by its correlation with learned words: activation(weight @ pixel + bias).

    Args:
        channels: the depth of the maps.
        words: the size of the dictionary.
        activation: `linear`, `tanh` or `relu`.
        strongest: keep only each pixel's strongest word (all of them, in a tie) and set the others to 0,
            as in the paper's Figure 3. Otherwise the layer is a plain projection.

    Shape:
        - maps: B x channels x H x W.
        - output: B x words x H x W.
    """

    def __init__(
        self, channels: int, words: int, activation: Activation = "linear", strongest: bool = False
    ) -> None:
        super().__init__()
        bound = channels**-0.5
        self.weight = nn.Parameter(torch.empty(words, channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(words))
        self.activation = activation_layer(activation)
        self.strongest = strongest

    def forward(self, maps: Tensor) -> Tensor:
        codes = functional.linear(maps.permute(0, 2, 3, 1), self.weight, self.bias)
        if self.strongest:
            codes = codes * (codes >= codes.detach().amax(dim=3, keepdim=True))
        return self.activation(codes).permute(0, 3, 1, 2)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, strongest={self.strongest}"


class DictionaryPyramid(nn.Module):
    """An `MLPDict` (or `None`) followed by pyramids side by side, whose vectors are concatenated.

    Where all the pyramids take maxima, projection and pooling run as one operation with a sparse backward
    pass, and the activation is applied to the pooled values alone. The result is the same, but has no second
    derivative: for that, call `MLPDict` and `PyramidPooling` one after the other.

    Args:
        dictionary: codes each pixel first; with `None`, the maps are pooled as they are.
        *pyramids: one or more.

    Shape:
        - maps, sizes: as for `PyramidPooling`.
        - output: B x (cells words), one pyramid after another.
    """

    def __init__(self, dictionary: MLPDict | None, *pyramids: PyramidPooling) -> None:
        super().__init__()
        if not pyramids:
            raise ValueError("DictionaryPyramid needs at least one PyramidPooling after the dictionary.")
        self.dictionary = dictionary
        self.pyramids = pyramids
        for number, pyramid in enumerate(pyramids):
            self.add_module(f"pyramid{number}", pyramid)
        self.only_maxima = all(pyramid.mode == "max" for pyramid in pyramids)

    def forward(self, maps: Tensor, sizes: Tensor | None = None) -> Tensor:
        known = map_sizes(maps, sizes)
        return self.finish(self.summarise(maps, lambda grid: CellEdges.cut(known, grid)))

    def summarise(self, maps: Tensor, cut: Callable[[Grid], CellEdges]) -> PyramidPartials:
        """See `PyramidPooling.summarise`, and likewise for `merge` and `finish`."""
        if (dictionary := self._fused()) is None:
            codes = maps if self.dictionary is None else self.dictionary(maps)
            return [pyramid.summarise(codes, cut) for pyramid in self.pyramids]

        def maxima(maps: Tensor, cells: CellEdges) -> Tensor:
            return projected_maxima(maps, cells, dictionary.weight, dictionary.bias, dictionary.strongest)

        return [pyramid.summarise(maps, cut, maxima) for pyramid in self.pyramids]

    def merge(self, first: PyramidPartials, second: PyramidPartials) -> PyramidPartials:
        return [pyramid.merge(a, b) for pyramid, a, b in zip(self.pyramids, first, second, strict=True)]

    def finish(self, summary: PyramidPartials) -> Tensor:
        parts = [pyramid.finish(part) for pyramid, part in zip(self.pyramids, summary, strict=True)]
        pooled = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        dictionary = self._fused()
        return pooled if dictionary is None else dictionary.activation(pooled)

    def _fused(self) -> MLPDict | None:
        """The dictionary, if it is to run inside the pooling."""
        return self.dictionary if self.only_maxima and not is_traced() else None
