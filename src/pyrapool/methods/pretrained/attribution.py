"""Attribution for the default method: how fast a score grows with the weight of each token in the pooling."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from pyrapool.core.predictor import Contributions
from pyrapool.core.sample import Region
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.tiling import Plan
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.pooling import PoolingState, token_numbers
from pyrapool.methods.pretrained.tuned_branch import TunedBranch


def attribute(
    network: PretrainedNetwork,
    state: PoolingState,
    tiles: Iterable[TileTokens],
    plan: Plan,
    region: Region,
    contrast: Tensor,
) -> Iterator[Contributions]:
    """Yields, tile by tile, what each token adds to the class scores weighted by `contrast` (K).

    `state` is what `network` made of these `tiles`. The class token has no place in the image, so its share
    goes to the tokens that resemble it.
    """
    pooling, head, deepest = network.pooling, network.head, network.pooling.whitening.last_depth
    assert head is not None
    with one_torch_thread(), torch.enable_grad():
        leaves = PoolingState(*(part.clone().requires_grad_() for part in state))
        vectors = pooling.vectors(leaves, torch.tensor([region.width, region.height]).float())
        candidates = state.candidates[pooling.filled(state)]
        score = head(torch.cat(list(vectors.values()))[None], candidates[None], network.neighbours).classes[0]
        gradients = PoolingState(*torch.autograd.grad(score @ contrast, leaves, materialize_grads=True))
    filled, by_number = pooling.filled(state), torch.zeros(int(plan.tokens.prod()))
    by_number.index_add_(0, state.numbers.long(), (gradients.candidates * state.candidates).sum(1))
    if head.instances is not None:
        shares = _instance_shares(head.instances, state.candidates[filled], head.mix.instance_gain * contrast)
        by_number.index_add_(0, state.numbers.long()[filled], shares)
    mean = state.sums[:-1].sum(0) / state.counts[:-1].sum()

    for tile in tiles:
        with one_torch_thread():
            tokens, places = tile.tokens, tile.places
            middle, last = pooling.whitening(tokens)
            both = torch.stack([middle[:, : last.shape[1]], last])
            plain, salient = ((both @ gradients.moments) * both).sum(2)
            plain += deepest(tokens - mean) @ gradients.class_token
            plain += (tile.colours - state.colour / state.counts[:-1].sum()) @ gradients.colour
            salient += deepest(tokens) @ gradients.salient[:-1] + gradients.salient[-1]
            by_cell = gradients.sums @ tokens.T + gradients.counts[:, None]
            values = (pooling.cell_members(places, plan) * by_cell).sum(0) + places.inside * plain
            values += pooling.salience(tile) * salient + by_number[token_numbers(places, plan)]
        yield Contributions(places.positions[places.owned].numpy(), values[places.owned].numpy())


def attribute_tuned(branch: TunedBranch, tokens: Tensor, region: Region, contrast: Tensor) -> Contributions:
    """Returns what each of the fine-tuned branch's 1 x (1 + side²) x C `tokens` adds to the same scores."""
    network, weights = branch.network, branch.blend.tuned_gain * contrast * torch.tensor(branch.blend.known)
    with one_torch_thread():
        values = _instance_shares(network.instances, network.whitening(tokens[0, 1:])[0], weights)
    shares = (np.indices((network.side, network.side))[::-1].reshape(2, -1).T + 0.5) / network.side
    positions = shares * (region.width, region.height) + region[:2]
    return Contributions(positions.astype(np.float32), values.numpy(), "fine-tuned")


def _instance_shares(instances: MultipleInstanceClassifier, candidates: Tensor, contrast: Tensor) -> Tensor:
    """Each class map's excess over a typical token, shared among the candidates by their pooling weight."""
    responses = instances.maps(candidates).T
    strongest, places = responses.topk(instances.top_k)
    excess = strongest - responses.median(dim=1, keepdim=True).values
    weighted = contrast[:, None] * strongest.softmax(1) * excess
    return torch.zeros(len(candidates)).index_add_(0, places.flatten(), weighted.flatten())
