"""Group curves of similar shape."""

import numpy as np

from sctrees._base.types import Floats, Ints

_MAX_MODULES = 12  # by default; more cannot be told apart in one figure
_MIN_GAIN = 0.02  # in the mean correlation of the curves with their module, for which a module is added


def find_modules(curves: Floats, weights: Floats, n_modules: int | None, seed: int) -> Ints:
    """Cluster the rows of `curves` (n_features, n_times) by k-means of their shapes; numbered by the time of the peak.

    By default, modules are added while they improve the fit. `weights` discount the noisy curves.
    """
    from sklearn.cluster import KMeans  # importing scikit-learn takes 0.4 s
    from threadpoolctl import threadpool_limits

    shapes = curves - curves.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-300
    n_distinct = len(np.unique(shapes.round(6), axis=0))
    correlation = -np.inf
    with threadpool_limits(1):  # the sums of OpenMP depend on the number of threads
        for size in [n_modules] if n_modules else range(1, _MAX_MODULES + 1):
            candidate = KMeans(min(size, n_distinct), n_init=2, random_state=seed).fit(shapes, sample_weight=weights)
            norms = np.linalg.norm(candidate.cluster_centers_, axis=1)  # of a mean of unit vectors: their correlation
            if (
                candidate_correlation := np.average(norms[candidate.labels_], weights=weights)
            ) < correlation + _MIN_GAIN:
                break
            model = candidate
            correlation = candidate_correlation
    return np.argsort(np.argsort(model.cluster_centers_.argmax(axis=1), kind="stable"))[model.labels_]
