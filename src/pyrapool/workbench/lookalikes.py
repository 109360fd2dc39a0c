"""Groups of images that look alike, found with no labels: k-means on pooled backbone tokens."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.core.threads import one_thread
from pyrapool.data import Survey, load_sample, survey
from pyrapool.features.intensity import round_range, typical_range
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.jobs import results_so_far

if TYPE_CHECKING:
    from pyrapool.features.tokens import TokenEncoder
    from pyrapool.methods.pretrained.settings import PretrainedSettings

# The intensity range is that of so many images.
SURVEYED = 16
COMPONENTS = 48
# N images give this times the root of N groups: too many, since a mixed group costs more than a split one.
GROUPS_PER_ROOT = 1.5


def find_lookalikes(
    folder: Folder, settings: "PretrainedSettings", run: Run, give_way: Callable[[], None]
) -> Iterator[list[list[str]]]:
    """Yields the groups of ever more of the folder's images, and last of all those that can be read.

    Args:
        folder: the images.
        settings: those of training, which then finds the tokens of small images in the cache.
        run: on which the backbone runs.
        give_way: is called before each image, and blocks while more urgent work goes on.
    """
    names = list(folder.files)
    encoder = _encoder(folder, names, settings, run)
    purpose = "look-alikes", encoder.backbone.digest, encoder.depths, encoder.intensity, vars(encoder.tiling)

    def describe(name: str) -> np.ndarray | DataError:
        give_way()
        try:
            key = folder.cache_key(name, purpose)
            return np.frombuffer(
                run.cache.fetch(key, lambda: _pooled(encoder, folder, name, run)), np.float16
            )
        except DataError as error:
            return error

    for vectors in results_so_far(describe, names, run, "Finding look-alikes"):
        described = list(vectors)
        yield [[described[row] for row in rows] for rows in cluster(np.array(list(vectors.values())))]


def cluster(vectors: np.ndarray) -> list[list[int]]:
    """Groups the rows of N x D vectors. Similar groups are neighbours, and typical rows come first."""
    distinct = len(np.unique(vectors, axis=0))
    if (count := min(round(GROUPS_PER_ROOT * len(vectors) ** 0.5), distinct // 2)) < 2:
        return [list(range(len(vectors)))] if len(vectors) else []
    with one_thread():
        points = PCA(min(COMPONENTS, *vectors.shape), random_state=0).fit_transform(
            vectors.astype(np.float32)
        )
        points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
        means = KMeans(count, n_init=3, random_state=0).fit(points)
    typical_first = np.argsort(np.linalg.norm(points - means.cluster_centers_[means.labels_], axis=1))
    order = leaves_list(linkage(means.cluster_centers_, "average", optimal_ordering=True))
    groups = [typical_first[means.labels_[typical_first] == group].tolist() for group in order]
    return list(filter(None, groups))


def _encoder(folder: Folder, names: list[str], settings: "PretrainedSettings", run: Run) -> "TokenEncoder":
    """Gives the encoder that reads every image at the fewest tokens. PyTorch is first imported here."""
    from pyrapool.features.weights import fetch_backbone
    from pyrapool.methods.pretrained.scale import coarsest_encoder

    backbone = fetch_backbone(settings.backbone)
    surveys = survey([folder.sample(name) for name in names[:: 1 + len(names) // SURVEYED]], run)
    readable = [found for found in surveys if isinstance(found, Survey)]
    intensity = round_range(*typical_range(readable)) if readable else (0.0, 1.0)
    return coarsest_encoder(backbone, settings, run, intensity)


def _pooled(encoder: "TokenEncoder", folder: Folder, name: str, run: Run) -> bytes:
    """Gives the class token, and the tokens' mean and standard deviation, each at unit length."""
    image, region = load_sample(folder.sample(name))
    tiles = list(encoder.tiles(image, encoder.plan(image, region), run))
    tokens = np.vstack([tile.tokens.numpy() for tile in tiles])
    blocks = np.mean([tile.class_token.numpy() for tile in tiles], axis=0), tokens.mean(0), tokens.std(0)
    return np.concatenate([b / max(np.linalg.norm(b), 1e-12) for b in blocks]).astype(np.float16).tobytes()
