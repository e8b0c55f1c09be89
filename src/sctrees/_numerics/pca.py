"""Principal component analysis (PCA)."""

from typing import Literal

from sctrees._base.types import Floats


def compute_principal_axes(
    centered: Floats, n_components: int, seed: int, n_iterations: int | Literal["auto"] = "auto"
) -> tuple[Floats, Floats]:
    """Return the leading axes (n_components, n_features) of centered points and their singular values.

    It uses randomized SVD with `n_iterations` power iterations. A smaller matrix gives fewer components.
    """
    from sklearn.utils.extmath import randomized_svd  # importing scikit-learn takes 0.4 s

    rank = min(n_components, *centered.shape)
    _, singular_values, axes = randomized_svd(centered, rank, n_iter=n_iterations, random_state=seed)
    return axes, singular_values
