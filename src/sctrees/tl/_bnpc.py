"""`tl.bnpc`."""

import time
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.genotypes import read_allele_counts, read_codes, read_germline_mask
from sctrees._adata.inputs.matrices import format_slot_name
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._adata.inputs.validation import require_cells, require_choice, require_integer, warn_excluded_cells
from sctrees._adata.methods.bnpc import build_bnpc_slots
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import ConvergenceWarning, InputError
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import Seed
from sctrees._methods.bnpc.estimate import ESTIMATORS
from sctrees._methods.bnpc.fit import fit_clones
from sctrees._methods.bnpc.mcmc import StoppingRule
from sctrees._methods.bnpc.model import MISSING, Model
from sctrees._methods.bnpc.result import CloneFit, FitOptions
from sctrees._methods.bnpc.tree.fit import fit_clone_tree
from sctrees._methods.bnpc.tree.reads import Reads


@fill_shared_docs
def bnpc(
    adata: AnnData,
    *,
    layer: str | None = None,
    mask_var: MaskVar = None,
    germline: MaskVar | Literal[False] = None,
    reads: bool = True,
    prior: Literal["tree", "prevalence", "paper"] = "tree",
    false_positive: float | None = None,
    false_negative: float | None = None,
    concentration: float | None = None,
    doublets: bool = True,
    estimator: Literal["mpear", "ml", "map"] = "mpear",
    n_chains: int = 4,
    n_steps: int | None = None,
    max_time: float | None = None,
    threshold: float = 1.05,
    key_added: str = "bnpc",
    n_jobs: int | None = None,
    client: Any = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find clones, their genotypes and their tree in mutation calls (BnpC; Borgsmüller et al., 2020).

    A call is 0 (absent), 1 (present), 2 (homozygous), or 3 or NaN (missing); a sparse zero is absent. The clones,
    their tree and each mutation's error rates are learned together. By default the MCMC chains run
    until they converge, with a warning if they do not.

    Parameters
    ----------
    {adata}
    layer
        The layer that contains the calls; by default `X`.
    {mask_var}
    germline
        The germline variants, given like `mask_var`; False for none. They inform dropout, doublets and the detection of
        other individuals, but not the tree. By default `var["germline"]`; or else those whose
        `var["population_frequency"]` or `var["FREQ"]` is at least 0.001, or which a text column calls `"germline"` or
        `"normal_marker"`.
    reads
        Use the read counts of the calls that are not missing, if there are the layers `"mutant"` and `"total"`, or
        `"AF"` and `"DP"`.
    prior
        `"tree"` constrains the clones to a tree. The others are Dirichlet-process mixtures, whose tree is built
        afterwards, and which ignore reads, zygosity and germline variants: `"prevalence"` learns how common each
        mutation is among the clones, and `"paper"` has the published priors, which merge similar clones.
    false_positive, false_negative
        Fix an error rate, for all mutations. One that is None is learned.
    concentration
        A larger value favors more clones. By default 1 for the tree, and learned for a Dirichlet process.
    doublets
        Flag cells that are the union of two clones, and keep them out of the clones.
    estimator
        `"mpear"` summarizes all samples, for the tree by their consensus;
        `"ml"` and `"map"` take the one of highest likelihood or posterior.
    n_chains
        The number of chains, each from a different start.
    n_steps
        Take exactly this many steps in each chain, instead of stopping at convergence or at 5,000.
    max_time
        Stop sampling after this many seconds. The result then depends on the machine's speed.
    threshold
        The chains have converged when the lugsail Gelman-Rubin statistic of every traced quantity is below this.
    {key_added}
    {n_jobs}
    {client}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. Clones are named C1, C2 and so on, from the largest.

    `obs["bnpc_clone"]`, `obs["bnpc_probability"]`
        The cell's clone and its probability; missing for a doublet, a foreign cell and a cell without calls.
    `obs["bnpc_foreign"]`
        Whether the germline variants show that the cell is from another individual.
    `obs["bnpc_doublet"]`, `obs["bnpc_doublet_probability"]`, `obs["bnpc_doublet_of"]`
        Whether the cell is a doublet, how probably, and of which two clones.
    `obs["bnpc_node"]`, `obs["bnpc_tree_id"]`
        Each cell's node in the clone tree, and the tree's identifier; :func:`sctrees.get.tree` reads them.
    `obsm["bnpc_membership"]`
        The probability of each clone.
    `varm["bnpc_genotypes"]`, `varm["bnpc_genotype_probability"]`
        Mutations by clones: 0 or 1, and the probability of 1. NaN for a mutation without calls or masked out.
    `varm["bnpc_zygosity"]`
        The genotypes with 2 for a homozygous mutation.
    `var["bnpc_germline"]`
        Whether the variant was taken as germline.
    `var["bnpc_used"]`, `var["bnpc_false_positive"]`, `var["bnpc_false_negative"]`
        Whether the mutation shaped the clones, which it does not if all its calls agree;
        and its own error rates.
    `uns["bnpc"]`
        `newick` with the mutations on its edges, and their `support`;
        the tables `clones`, `mutations`, `conflicts` and `doublets`;
        `false_positive`, `false_negative`, `doublet_rate` and `concentration`; `converged`, `gelman_rubin`,
        `n_steps`, `burn_in` and `trace`; and `params`.

    Notes
    -----
    **The tree model.** The root is the normal genotype. A mutation is gained on one edge, or on none, and may be lost
    or become homozygous on one edge below. For n cells and m mutations, either costs a factor of n (n + m). A loss is
    excluded if its clone gains nothing and carries a mutation of another lineage, since it then stands for a recurrent
    mutation. Error rates have learned Beta priors, and a mutation lies on a weak amplicon, with a dropout around 50%,
    with prior probability (m / 200)², at most 5%. Reads have a beta-binomial likelihood. If cells differ in their
    dropout, each is assigned with its own quality integrated out. A variant that is never called absent does not shape
    the tree, and is put above its carriers.

    **Germline.** If none is marked and no cell is free of mutations, five or more variants of a uniform clone that
    shares none with the tumor count as germline. A group is foreign if its germline genotype differs from the
    majority's at three or more variants, lacks one of its alleles, and comes without the patient's common mutations.

    **Sampling.** Two searches (four on small data) start the chains, and the first third of the steps is discarded. The
    convergence statistic adds 2% of the number of nodes, and 0.5 losses, in quadrature to the standard deviation within
    chains. Chains in different modes restart from the best tree, up to twice.

    **The reported tree** keeps the nodes that two thirds of the samples have. A clone needs three cells (the root,
    two), and an ancestor is a clone only if its cells fit it clearly better than others, also as poor cells of those.
    Ancestors without cells are named A1, A2 and so on. A length is the number of changes, and an edge's support the
    fraction of samples with that node below the same ancestor. Each edge lists its mutations in an NHX comment, as in
    `[&&NHX:gained=TP53|KRAS]`; `urllib.parse.unquote` restores the names. In the tables, `union_of` names two clones
    that together make a genotype, and `conflicts` has the mutations that are lost again. `doublet_rate` includes the
    doublets that cannot be seen.

    **The mixtures** get a parsimony tree without support. `"paper"` has Beta(0.25, 0.25) genotypes and shared error
    rates.

    Examples
    --------
    >>> adata = sct.datasets.clones(200, 12, 3, n_germline=3, normal=True)
    >>> sct.tl.bnpc(adata)
    >>> changes = adata.uns["bnpc"]["mutations"]
    """
    validate_target(adata, key_added, copy=copy)
    rates = {"false_positive": false_positive, "false_negative": false_negative}
    counts = {"n_chains": n_chains, "n_steps": n_steps}
    options = {"prior": prior, "estimator": estimator, "concentration": concentration, "max_time": max_time}
    params: dict[str, Any] = {
        "layer": layer,
        "mask_var": mask_var,
        "germline": germline,
        "reads": reads,
        "doublets": doublets,
        "threshold": threshold,
        "rng": rng,
    }
    params = params | rates | counts | options
    _validate_params(params)
    stopping = StoppingRule(n_steps, time.monotonic() + (max_time or np.inf), threshold)
    model = Model(prior == "paper", false_positive, false_negative, concentration)

    selected = np.flatnonzero(read_var_mask(adata, mask_var))
    codes = read_codes(adata, layer, selected)
    is_germline = None if (mask := read_germline_mask(adata, germline)) is None else mask[selected]
    is_called = (codes != MISSING) & (True if is_germline is None else ~is_germline)
    require_cells(int(is_called.any(axis=1).sum()), 2, "BnpC")
    read_counts = read_allele_counts(adata, selected) if reads and prior == "tree" else None
    logger.info(
        f"BnpC reads {format_slot_name(layer)}{' with its read counts' * bool(read_counts)}: {len(codes):,} cells, "
        f"{len(selected):,} of {adata.n_vars:,} mutations; 2 is present ({np.count_nonzero(codes == 2):,} calls), "
        f"3 or NaN is missing ({np.count_nonzero(codes == MISSING):,} calls)"
    )
    del is_called
    fit_options = FitOptions(model, n_chains, stopping, estimator, doublets)
    generator = np.random.default_rng(rng)
    with Workers(n_jobs, client) as workers:
        if prior == "tree":
            fit = fit_clone_tree(
                codes, read_counts and Reads(*read_counts), is_germline, fit_options, workers, generator
            )
        else:
            is_germline = np.zeros(len(selected), bool) if is_germline is None else is_germline
            fit = fit_clones(codes, is_germline, fit_options, workers, generator)

    warn_excluded_cells(adata, np.union1d(fit.cells, np.flatnonzero(fit.is_foreign)), "usable calls")
    slots = build_bnpc_slots(adata, key_added, fit, selected)
    _report_fit(fit, threshold)
    return store_result(
        adata, key_added, tool="bnpc", params=params, matrix=InputMatrix(layer, is_exact=True), copy=copy, **slots
    )


def _validate_params(params: dict[str, Any]) -> None:
    require_choice(params["prior"], "prior", ("tree", "prevalence", "paper"))
    require_choice(params["estimator"], "estimator", ESTIMATORS)
    require_integer(params["n_chains"], "n_chains")
    if params["n_steps"] is not None:
        require_integer(params["n_steps"], "n_steps")
    rules = {
        ("false_positive", "false_negative"): ("at least 0 and below 1", lambda x: x is None or 0 <= x < 1),
        ("concentration", "max_time"): ("a positive number", lambda x: x is None or 0 < x < np.inf),
        ("threshold",): ("above 1", lambda x: x > 1),
    }
    for names, (constraint, is_valid) in rules.items():
        for name in names:
            if not is_valid(params[name]):
                raise InputError(f"`{name}` must be {constraint}, not {params[name]!r}.")
    if (params["false_positive"] or 0) + (params["false_negative"] or 0) >= 1:
        raise InputError("`false_positive` and `false_negative` must sum to less than 1, or calls are uninformative.")


def _report_fit(fit: CloneFit, threshold: float) -> None:
    statistic = fit.posterior.gelman_rubin
    n_steps = fit.posterior.trace.shape[1]
    logger.info(
        f"BnpC found {len(fit.genotype)} clones and {(fit.label < 0).sum():,} doublets in {n_steps:,} steps; "
        f"false negatives {fit.false_negative.mean:.1%}, false positives {fit.false_positive.mean:.2%}"
    )
    if n_germline := fit.is_germline.sum():
        logger.info(f"{n_germline:,} variants are germline; {fit.is_foreign.sum():,} cells are from another individual")
    if not fit.posterior.converged:
        worst = fit.posterior.trace_names[statistic.argmax()]
        reason = f"Gelman-Rubin for {worst} is {statistic.max():.3f}, not below {threshold}"
        if np.isnan(statistic).any():
            reason = "too few to judge"
        warn(
            f"BnpC did not converge in {n_steps:,} steps: {reason}. "
            "The clones may change with the seed. Inspect `sctrees.pl.bnpc_traces`, and raise `n_steps` or `max_time`.",
            ConvergenceWarning,
        )
