"""The stochastic search: a pool of trees for each size, grown from the pools before it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from sctrees._base.log import create_progress_bar
from sctrees._base.parallel import Workers, split_range
from sctrees._methods.sts import moves
from sctrees._methods.sts.criteria import Criterion
from sctrees._methods.sts.density import MAX_NU_INDEX, Fit
from sctrees._methods.sts.edge_exchange import exchange_edges
from sctrees._methods.sts.linear_fit import TreeBatch, fit_linear_trees
from sctrees._methods.sts.pool import Pool, concatenate_batches, select_diverse
from sctrees._methods.sts.preprocessing import Centroids
from sctrees._methods.sts.skeleton import Skeleton

_BLOCK_VALUES = 6000  # n_trees * n_vertices * n_dims per parallel block, enough to amortize its scheduling
_N_INITIAL_SEGMENTS = 8  # one-edge trees that start the search
_N_FINALISTS = 3  # of a pool are refined on the cells
_N_FINALISTS_IF_UNRELIABLE = 10  # the same, where the pool's costs rank trees poorly
_MAX_FINALIST_DEFICIT = 0.04  # nats per cell, relative to the best tree of the pool
_MIN_REPLACEMENT_GAIN = 0.005  # nats per cell, for a new tree to replace a similar one
_MAX_CONTRACTIONS = 3  # a size is revised from trees with up to this many more vertices
_MIN_REVISION_GAIN = 5.0  # score units: a smaller gain from revision ends the search


@dataclass(frozen=True)
class SearchSettings:
    """The limits of a search."""

    curved: bool = False
    min_vertices: int = 2
    max_vertices: int = 30
    pool_size: int = 100
    n_attempts: int = 100


@dataclass
class Search:
    """The state of a search. `search_sizes` fills `best_fits` and `scores`, whose keys are numbers of vertices."""

    criterion: Criterion
    settings: SearchSettings
    workers: Workers
    rng: np.random.Generator
    centroids: Centroids
    pools: dict[int, Pool] = field(default_factory=dict)
    best_fits: dict[int, Fit] = field(default_factory=dict)
    scores: dict[int, float] = field(default_factory=dict)

    @property
    def best_size(self) -> int:
        """The size with the best score."""
        return min(self.scores, key=self.scores.__getitem__)

    @property
    def _is_pool_cost_unreliable(self) -> bool:
        """Whether edges curve or cells cluster. Uniform linear edge densities then rank the candidates poorly."""
        return self.settings.curved or self.criterion.expects_clusters

    def search_sizes(self) -> Self:
        """Grow trees until the score stops improving, then revise the sizes near the best; repeat while it improves."""
        with create_progress_bar("Searching", unit="pool") as progress_bar:
            for trees in self._generate_candidates():
                self._update_pool(trees)
                progress_bar.update()
        best_score = self.scores[self.best_size]
        nu_index = self.best_fits[self.best_size].nu_index
        for size in range(2, self.best_size + 1):  # incomplete convergence biases the scores against small trees
            self._update_best(
                self.criterion.run_to_convergence(self.best_fits[size]._replace(nu_index=nu_index), best_score)
            )
        return self

    def _generate_candidates(self) -> Iterator[TreeBatch]:
        """Yield batches of trees of one size. Each depends on the pools as updated with the earlier batches."""
        std = self.centroids.points.std(axis=1)
        yield moves.sample_segments(_N_INITIAL_SEGMENTS if len(std) > 1 else 1, std, self.rng)
        while True:
            yield from self._generate_larger_trees()
            previous_score = self.scores[self.best_size]
            yield from self._generate_revised_trees()
            if self.scores[self.best_size] > previous_score - _MIN_REVISION_GAIN:
                return

    def _generate_larger_trees(self) -> Iterator[TreeBatch]:
        settings = self.settings
        points = self.centroids.points
        for size in range(max(self.pools) + 1, settings.max_vertices + 1):
            if size > max(self.best_size + self.criterion.max_sizes_without_improvement, settings.min_vertices):
                return
            # Small trees have few topologies, and need fewer attempts.
            n_attempts = min(settings.n_attempts, settings.n_attempts * (size - 2) // 5 + 1)
            n_double = n_attempts // 4  # attempts that add two vertices
            attempts_by_size = {size - 1: n_attempts - n_double, size - 2: n_double} if size > 3 else {2: n_attempts}
            yield concatenate_batches(
                [
                    moves.grow_trees(self.pools[parent_size], size, points, n_trees, self.rng)
                    for parent_size, n_trees in attempts_by_size.items()
                ]
            )

    def _generate_revised_trees(self) -> Iterator[TreeBatch]:
        """Yield contractions and edge exchanges of larger trees, which repair the errors of greedy growth."""
        for size in range(min(self.best_size + 1, max(self.best_fits)), 2, -1):
            if size < self.best_size - 1:
                return
            source_fits = [self.best_fits[k] for k in range(size, size + _MAX_CONTRACTIONS + 1) if k in self.best_fits]
            contracted = [exchange_edges(fit, size, self.centroids, self.rng) for fit in source_fits]
            trees = concatenate_batches([moves.enumerate_edge_slides(self.best_fits[size].skeleton), *contracted])
            if self._is_pool_cost_unreliable:
                skeletons = list(map(Skeleton, *trees, strict=True))
                self._refine_finalists(skeletons, [self.best_fits[size].sigma] * len(trees.edges))
            yield trees

    def _update_pool(self, trees: TreeBatch) -> None:
        """Fit `trees` and merge them into the pool of their size. Refine those that rank near the top."""
        n_trees, size, n_dims = trees.vertices.shape
        blocks = [
            TreeBatch(trees.edges[rows], trees.vertices[rows])
            for rows in split_range(n_trees, _BLOCK_VALUES // (size * n_dims))
        ]
        workers = self.workers if len(blocks) > 1 else Workers(1)  # a thread costs more than one small block
        pool = concatenate_batches(
            [*workers.map(self._fit_block, blocks), *([self.pools[size]] if size in self.pools else [])]
        )
        kept = select_diverse(
            pool, pool.cost + _MIN_REPLACEMENT_GAIN * (np.arange(len(pool.cost)) < n_trees), self.settings.pool_size
        )
        self.pools[size] = pool.select_trees(kept)

        if self._is_pool_cost_unreliable:
            top = kept[:_N_FINALISTS_IF_UNRELIABLE]
        else:
            top = kept[:_N_FINALISTS]
            top = top[pool.cost[top] <= pool.cost[kept[0]] + _MAX_FINALIST_DEFICIT]
        finalists = [i for i in top if i < n_trees]
        if finalists:
            self._refine_finalists([pool.get_skeleton(i) for i in finalists], pool.sigma[finalists])

    def _refine_finalists(self, trees: list[Skeleton], sigmas: Iterable[float]) -> None:
        nu_index = self.best_fits[self.best_size].nu_index if self.best_fits else MAX_NU_INDEX
        convert = Skeleton.to_curved if self.settings.curved else Skeleton.to_straight
        fits = [Fit(convert(tree), sigma, nu_index) for tree, sigma in zip(trees, sigmas, strict=True)]
        self._update_best(self.criterion.refine_best(fits, min(self.scores.values(), default=np.inf)))

    def _update_best(self, fit: Fit) -> None:
        size = fit.skeleton.n_vertices
        score = self.criterion.compute_score(fit)
        if score < self.scores.get(size, np.inf):
            self.best_fits[size] = fit
            self.scores[size] = score

    def _fit_block(self, trees: TreeBatch) -> Pool:
        return Pool(*trees, *fit_linear_trees(trees, self.centroids, self.criterion.steps))
