import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from pyrapool.coding.dictionary import kmeans_dictionary, sample_descriptors, sparse_dictionary
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.features.sift_encoder import DenseSift


def test_kmeans_by_hand():
    words = kmeans_dictionary(np.float32([[0], [2], [10], [14]]), 2, Run())
    assert sorted(words.ravel()) == [1, 12]


def test_kmeans_takes_lloyds_steps():
    points = np.random.default_rng(0).random((600, 5), np.float32)
    first = kmeans_dictionary(points, 12, Run(), rounds=0)
    plain = KMeans(12, init=first, max_iter=4, tol=0).fit(points.astype(float))
    assert np.allclose(kmeans_dictionary(points, 12, Run(), rounds=4), plain.cluster_centers_, atol=1e-5)


def test_there_are_no_more_words_than_distinct_descriptors():
    assert sorted(kmeans_dictionary(np.float32([[1], [1], [3], [1]]), 8, Run()).ravel()) == [1, 3]


def test_a_sparse_dictionary_finds_the_atoms_behind_mixtures():
    random = np.random.default_rng(0)
    atoms = np.linalg.qr(random.normal(size=(16, 8)))[0].T
    mixtures = (random.random((3000, 8)) * (random.random((3000, 8)) < 0.3) @ atoms).astype(np.float32)
    words = sparse_dictionary(mixtures, 8, 0.2, Run(), rounds=30)
    assert cdist(atoms, words).min(axis=1).max() < 0.15


def test_large_and_small_images_give_equally_many_descriptors():
    samples = [Sample(np.zeros((400, 400), np.float32)), Sample(np.random.default_rng(0).random((60, 60)))]
    descriptors = sample_descriptors(DenseSift(), samples, 40, Run())
    assert (len(descriptors), descriptors.any(axis=1).sum()) == (40, 20)
