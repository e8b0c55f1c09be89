"""The default pipeline: set aside other individuals and the germline, sample trees, and summarize them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bnpc.mcmc import MAX_SAMPLES, get_burn_in
from sctrees._methods.bnpc.model import MISSING
from sctrees._methods.bnpc.phylogeny import CloneTree
from sctrees._methods.bnpc.result import CloneFit, FitOptions, Rate
from sctrees._methods.bnpc.tree import germline
from sctrees._methods.bnpc.tree.chain import Target
from sctrees._methods.bnpc.tree.estimate import TreeEstimate, estimate_tree
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, REFERENCE
from sctrees._methods.bnpc.tree.observations import Observations, build_observations
from sctrees._methods.bnpc.tree.pilot import sample_trees
from sctrees._methods.bnpc.tree.rates import estimate_emission, initialize_priors
from sctrees._methods.bnpc.tree.reads import Reads, compute_read_likelihood, fit_read_model
from sctrees._methods.bnpc.tree.scores import score_cells
from sctrees._tree.tree import Tree

_MAX_NODES = 1000
_MIN_NORMAL_MARKERS = 5  # fewer private variants are plausible for a second, independent clone
_MAX_STRAY_FRACTION = 0.02  # of the cells, which have too few calls to leave the root


@dataclass(frozen=True)
class _Calls:
    """The codes (n_cells, n_variants). With read counts, they are the calls that the reads favor."""

    codes: Ints
    reads: Reads | None
    read_model: Floats | None
    has_zygosity: bool

    def gather_observations(self, cells: Ints, variants: Bools) -> Observations:
        index = cells[:, None], np.flatnonzero(variants)
        codes = self.codes[cells].compress(variants, axis=1)
        likelihood = None
        if self.reads is not None and self.read_model is not None:
            likelihood = compute_read_likelihood(codes, Reads(*(reads[index] for reads in self.reads)), self.read_model)
        return build_observations(codes, likelihood, has_zygosity=self.has_zygosity)


class _Roles(NamedTuple):
    """Masks of the variants. Those in none have no mutant call."""

    fitted: Bools
    germline: Bools
    carriers_only: Bools  # not called absent in any cell


def fit_clone_tree(
    codes: Ints,
    reads: Reads | None,
    is_germline: Bools | None,
    options: FitOptions,
    workers: Workers,
    rng: np.random.Generator,
) -> CloneFit:
    """Fit `codes` (n_cells, n_variants). If `is_germline` is None, a lineage like normal cells defines it."""
    require_memory(
        int(np.count_nonzero(codes != MISSING)) * (8 if reads is None else 80) + 60 * MAX_SAMPLES * codes.shape[1],
        "Sampling the clones",
        "Choose mutations with `mask_var`.",
    )
    fit = _fit_model(
        codes, reads, np.zeros(codes.shape[1], bool) if is_germline is None else is_germline, options, workers, rng
    )
    if is_germline is None and (markers := _find_normal_markers(fit)).any():
        logger.info(
            f"No cell is free of mutations, and one clone shares none with the tumor: its {markers.sum():,} variants "
            "are taken as germline. Pass `germline=` to name them yourself."
        )
        return _fit_model(codes, reads, markers, options, workers, rng)
    return fit


def _find_normal_markers(fit: CloneFit) -> Bools:
    """Return the variants of a uniform clone that is the only sibling of the tumor, if the root has no cells.

    A tumor has one origin, so these are germline variants that it lost.
    """
    tree, node, change = fit.phylogeny.tree, fit.phylogeny.node, fit.phylogeny.change
    lineages = np.flatnonzero(tree.parent == 0)
    uniform = lineages[tree.is_leaf[lineages]]
    if (
        len(lineages) == 2
        and len(uniform) == 1
        and fit.membership[:, node == 0].sum() <= _MAX_STRAY_FRACTION * len(fit.cells)
    ):
        markers = change[uniform[0]] > 0
        return markers & (markers.sum() >= _MIN_NORMAL_MARKERS)
    return np.zeros(change.shape[1], bool)


def _read_calls(codes: Ints, reads: Reads | None, is_germline: Bools) -> _Calls:
    if reads is None:
        return _Calls(codes, None, None, bool((codes == 2).any()))
    is_observed = codes != MISSING
    is_somatic = is_observed & ~is_germline
    read_model = fit_read_model(reads.mutant[is_somatic], reads.total[is_somatic])
    favored = codes.copy()
    favored[is_observed] = compute_read_likelihood(codes, reads, read_model).argmax(axis=1)
    return _Calls(favored, reads, read_model, True)


def _assign_roles(counts: Ints, is_germline: Bools) -> _Roles:
    """Decide from the `counts` of codes (n_variants, 4) which variants can shape the tree."""
    n_called = counts[:, :MISSING].sum(axis=1)
    is_somatic = ~is_germline & (n_called > 0)
    if not is_somatic.any():
        raise InputError(
            "No somatic mutation has a call, so there are no clones to find. Check `germline` and `mask_var`."
        )
    is_mutant = is_somatic & (n_called > counts[:, REFERENCE])
    is_covered = 2 * n_called > np.median(n_called[is_somatic])
    fitted = is_mutant & ((counts[:, REFERENCE] > 0) | (is_covered & (counts[:, 1:MISSING] > 0).all(axis=1)))
    fitted = fitted if fitted.any() else is_somatic
    return _Roles(fitted, is_germline & (n_called > 0), is_mutant & ~fitted)


def _fit_model(
    codes: Ints,
    reads: Reads | None,
    is_germline: Bools,
    options: FitOptions,
    workers: Workers,
    rng: np.random.Generator,
) -> CloneFit:
    calls = _read_calls(codes, reads, is_germline)
    codes = calls.codes
    priors = initialize_priors(
        options.model, int((~is_germline & (codes % MISSING > 0).any(axis=0)).sum()), has_zygosity=calls.has_zygosity
    )
    is_foreign = np.zeros(len(codes), bool)
    if is_germline.any():
        emission = priors.compute_mean_emission()[: 2 + calls.has_zygosity]
        is_foreign = germline.find_foreign_cells(codes[:, is_germline], codes[:, ~is_germline], emission)
    counts = germline.count_calls_by_group(codes, is_foreign, 1)[0]
    roles = _assign_roles(counts, is_germline)
    cells = np.flatnonzero(~is_foreign & ((codes != MISSING) & roles.fitted).any(axis=1))

    is_heterozygous = roles.germline & (2 * counts[:, HETEROZYGOUS] > counts[:, :MISSING].sum(axis=1))
    target = Target(
        calls.gather_observations(cells, roles.fitted),
        np.full(len(cells), -np.inf),
        counts[is_heterozygous, :MISSING],
        options.model.concentration or 1.0,
        min(2 * int(roles.fitted.sum()) + 2, _MAX_NODES),  # a variant changes on at most two edges
    )
    doublets = options.detect_doublets
    target, posterior = sample_trees(target, priors, options, workers, rng)
    estimate = estimate_tree(target, posterior.samples, options.estimator, workers, rng, detect_doublets=doublets)

    nodes = _map_variants(estimate, codes[cells], roles, target.log_event_prior)
    is_clone = estimate.is_clone
    scores = estimate.scores
    # A germline variant that a clone lost reveals that clone's doublets, but does not decide between clones.
    informative = roles.fitted | (roles.germline & (np.ptp(nodes.genotype[is_clone], axis=0) > 0))
    if doublets and (informative != roles.fitted).any():
        data = calls.gather_observations(cells, informative)
        size = np.zeros(len(is_clone))
        size[is_clone] = scores.membership.sum(axis=0)
        genotype = nodes.genotype[:, informative]
        emission = nodes.emission[informative]
        rescored = score_cells(data, estimate.state.parent, genotype, emission, size, workers, detect_doublets=True)
        scores = rescored._replace(membership=scores.membership)
    false_negative, false_positive = posterior.trace[:, get_burn_in(posterior.trace.shape[1]) :, 2:4].mean(axis=(0, 1))
    has_rates = roles.fitted | roles.germline
    return CloneFit(
        cells=cells,
        label=np.where(scores.doublet_probability > 0.5, NULL, scores.membership.argmax(axis=1)),
        membership=(scores.membership * (1 - scores.doublet_probability[:, None])).astype(np.float32),
        doublet_probability=scores.doublet_probability,
        pair=scores.pair,
        doublet_rate=scores.doublet_rate,
        genotype=np.where(counts[:, :MISSING].any(axis=1), nodes.genotype[is_clone], np.nan),
        presence=np.where(counts[:, :MISSING].any(axis=1), nodes.presence[is_clone], np.nan),
        phylogeny=_build_phylogeny(estimate, nodes, roles),
        is_used=roles.fitted,
        is_germline=is_germline,
        is_foreign=is_foreign,
        false_positive=Rate(false_positive, np.where(has_rates, 1 - nodes.emission[:, REFERENCE, 0], np.nan)),
        false_negative=Rate(false_negative, np.where(has_rates, nodes.emission[:, HETEROZYGOUS, 0], np.nan)),
        concentration=target.concentration,
        posterior=posterior,
    ).sort_by_size()


class _NodeGenotypes(NamedTuple):
    """All variants on the estimated tree."""

    tree: Tree
    genotype: Ints  # [node, variant]
    presence: Floats  # [node, variant]
    emission: Floats  # [variant, genotype, call]


def _map_variants(estimate: TreeEstimate, codes: Ints, roles: _Roles, log_event_prior: float) -> _NodeGenotypes:
    """Add the germline variants and those called only in carriers to the fitted tree."""
    state = estimate.state
    tree = Tree.from_parents(state.parent, np.zeros(len(state.parent)))
    genotype = np.zeros((tree.n_nodes, codes.shape[1]), np.int8)
    presence = np.zeros(genotype.shape, np.float32)
    calls = np.zeros((3, codes.shape[1], 3))
    genotype[:, roles.fitted] = state.compute_genotypes()
    presence[:, roles.fitted] = estimate.presence
    calls[:, roles.fitted] = state.calls
    clone_node = np.flatnonzero(estimate.is_clone)[estimate.scores.membership.argmax(axis=1)]
    node = np.where(estimate.scores.doublet_probability > 0.5, NULL, clone_node)
    if roles.germline.any():
        counts = germline.count_calls_by_group(codes[:, roles.germline], node, tree.n_nodes)[:, :, :MISSING]
        mapped, presence[:, roles.germline] = germline.map_germline(
            tree, counts, state.priors.compute_mean_emission(), log_event_prior
        )
        genotype[:, roles.germline] = mapped
        calls[:, roles.germline] = np.einsum("gnv,nvc->gvc", mapped == np.arange(3)[:, None, None], counts)
    if roles.carriers_only.any():
        counts = germline.count_calls_by_group(codes[:, roles.carriers_only], node, tree.n_nodes)
        gain = germline.place_by_carriers(tree, counts)
        presence[:, roles.carriers_only] = tree.sum_above(gain).clip(0, 1)
        is_carrier = tree.sum_above(np.arange(tree.n_nodes)[:, None] == gain.argmax(axis=0))
        genotype[:, roles.carriers_only] = is_carrier * (1 + counts[:, :, 1:MISSING].sum(axis=0).argmax(axis=1))
    return _NodeGenotypes(tree, genotype, presence, estimate_emission(state.priors, calls))


def _build_phylogeny(estimate: TreeEstimate, nodes: _NodeGenotypes, roles: _Roles) -> CloneTree:
    """Build the tree of the somatic changes. If every cell has a variant, the fitted root gets a normal parent."""
    somatic = nodes.genotype * ~roles.germline
    parent = nodes.tree.parent
    clone_node = np.flatnonzero(estimate.is_clone)
    support = estimate.support
    if somatic[0].any():
        support = np.r_[np.nan, nodes.presence[0, somatic[0] > 0].max(), support[1:]]
        somatic = np.r_[np.zeros_like(somatic[:1]), somatic]
        parent = np.r_[NULL, parent + 1]
        clone_node = clone_node + 1
    before = somatic[parent.clip(0)]
    change = (somatic > 0).astype(np.int8) - (before > 0)
    becomes_homozygous = (somatic == 2) & (before < 2)
    tree = Tree.from_parents(parent, np.count_nonzero(change, axis=1) + becomes_homozygous.sum(axis=1))
    return CloneTree(tree, clone_node, change, becomes_homozygous, support)
