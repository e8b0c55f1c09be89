"""`tl.bgp`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_batches
from sctrees._adata.inputs.selection import Cells, MaskVar
from sctrees._adata.inputs.validation import format_names, require_cells, require_integer
from sctrees._adata.methods.arms import Arms, read_arms, resolve_trajectory
from sctrees._adata.methods.bgp import TimeGrids, build_bgp_slots
from sctrees._adata.methods.bgp_expression import select_expression
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_input_matrix, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats
from sctrees._methods.bgp.binning import TimeScale, estimate_split_time, space_times
from sctrees._methods.bgp.covariates import Covariates
from sctrees._methods.bgp.summary import CURVE_TIMES

_MIN_CELLS = 10  # one stratum of the arm test
_MAX_GRID_POINTS = 1000  # candidate or inducing times; the cost is cubic in the latter


@accept_series("pseudotime", "branch", "batch_key")
@fill_shared_docs
def bgp(
    adata: AnnData,
    pseudotime: str | None = None,
    branch: str | None = None,
    *,
    key: str | None = None,
    arms: Sequence[Any] | None = None,
    trunk: Cells | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    likelihood: Literal["auto", "negative_binomial", "gaussian"] = "auto",
    batch_key: str | None = None,
    fdr: float = 0.05,
    confidence: float = 0.99,
    times: int | Sequence[float] | Floats = 20,
    inducing: int | Sequence[float] | Floats | Literal["all"] = 21,
    share_assignments: bool = False,
    key_added: str = "bgp",
    n_jobs: int | None = None,
    client: Any = None,
    copy: bool = False,
) -> AnnData | None:
    """Find which genes branch, and when, with a branching Gaussian process (Boukouvalas et al., 2018).

    Needs the `bgp` extra. Counts are found in `layers["counts"]`, `X` or `raw`, or recovered from normalized values,
    and get a negative binomial likelihood with library-size offsets. Other values are fitted as they are, with Gaussian
    noise. All times are on the scale of the pseudotime. Cells without a finite pseudotime are excluded.

    Parameters
    ----------
    {adata}
    pseudotime, branch
        Columns of `obs`, from any tool. Cells with a missing label may belong to either arm.
    key
        Instead of the columns, a result of :func:`sctrees.tl.wishbone`, :func:`sctrees.tl.sts` or
        :func:`sctrees.tl.bonsai`; by default the only one stored. Without `arms`, each fork is fitted in turn. It may
        also be passed as `pseudotime`, as in `bgp(adata, "wishbone")`.
    arms
        The two arms: labels of `branch`, or a list of labels for each. Of three labels, by default the two later
        ones. With `key`, two branches or fates of :func:`sctrees.get.branches`. For Bonsai also two clades: each a
        node's number or label, or cells as in `{"cell_type": "B"}`.
    trunk
        The cells before the split: names, a mask, or a mapping. By default those of the other labels whose median
        time is before the arms' first quartile; for branches those on the path from the root; for clades those nearer
        to the root than 95% of the arms' cells. The remaining cells are excluded.
    layer
        The layer to fit; by default the counts, or else `X`.
    use_raw
        Fit the genes of `raw`, including those that `var` lacks.
    mask_var
        The genes to fit: a boolean column of `var`, a mask, or names, which may include genes that only `raw` has.
    likelihood
        By default the negative binomial if there are counts. `"gaussian"` fits `layer` or `X`, which is
        log-normalized first if it contains raw counts.
    batch_key
        A column of `obs`. Each batch gets an offset in each gene, and the arms are compared within batches.
    fdr
        The false discovery rate of the calls, over the genes of one fork.
    confidence
        The prior probability that a cell's label is correct, from 0.5 to below 1. In the Gaussian model, a gene that
        is well detected on an arm can overrule labels. Counts overrule them only together, with `share_assignments`.
    times
        The candidate branching times, or how many to space evenly from the start of the pseudotime. After a long
        trunk, they are denser around the fork and on the arms.
    inducing
        The inducing times, which each arm has, or how many to space likewise. `"all"` is the full GP without
        binning, for up to 1,000 distinct times.
    share_assignments
        Estimate each cell's arm jointly from the genes. A gene's fit then depends on the other genes.
    {key_added}
    {n_jobs}
    {client}
    {copy}

    Returns
    -------
    The copy, or None. With several forks, each gets these slots under the key `bgp_<fork>`, and
    `uns["bgp"]["forks"]` lists those keys.

    `var["bgp_branching"]`
        The call: the log Bayes factor is positive and the adjusted p-value at most `fdr`.
    `var["bgp_log_bayes_factor"]`, `var["bgp_arm_pvalue"]`, `var["bgp_arm_pvalue_adj"]`
        The evidence for branching, a test that expression depends on the arm at equal pseudotime, and its
        Benjamini-Hochberg adjustment.
    `var["bgp_time"]`, `var["bgp_time_low"]`, `var["bgp_time_high"]`
        The posterior mean of the branching time and its 95% credible interval, given that the gene branches.
    `var["bgp_higher_arm"]`
        For branching genes, the arm that is higher on average.
    `var["bgp_length_scale"]`, `var["bgp_signal_variance"]`, `var["bgp_dispersion"]`, `var["bgp_elbo"]`
        The hyperparameters and the evidence lower bound at the most probable time. The Gaussian model has
        `var["bgp_noise_variance"]` instead of the dispersion.
    `var["bgp_trunk_used"]`
        Whether the spread of the trunk's cells could count as evidence for a time before the split.
    `var["bgp_status"]`
        `ok` or `not converged`; or, without a fit, `failed`, `too few cells`, `constant` or `not selected`.
    `varm["bgp_posterior"]`
        The probability of each candidate time.
    `varm["bgp_curves"]`
        What :func:`sctrees.get.bgp_curves` reads.
    `obs["bgp_pseudotime"]`, `obs["bgp_arm"]`
        The times and labels that were used; missing for excluded cells.
    `obs["bgp_size_factor"]`, `obs["bgp_count_unit"]`
        For counts, the relative library size; and the value of one count, if they were recovered.
    `obs["bgp_batch"]`, `varm["bgp_batch_effects"]`
        With `batch_key`, the index of each cell's batch, and each batch's offset.
    `obs["bgp_assignment"]`, `obsm["bgp_votes"]`
        With `share_assignments`, the probability of the first arm, and the log odds from each voting gene.
    `uns["bgp"]`
        The `likelihood`, the candidate `times`, the names of the `arms`, the `span` of the pseudotime, and `params`.
        The table `raw_var` has the columns of `var` for the genes that only `raw` has.

    Notes
    -----
    It needs 10 cells, and takes at most 1,000 candidate or inducing times. Outliers in pseudotime are clipped to a
    fifth of the range beyond the 1st and 99th percentiles. With the Gaussian model, TensorFlow has threads besides
    `n_jobs`, which `TF_NUM_INTRAOP_THREADS` and `TF_NUM_INTEROP_THREADS` limit. Dask workers need the `bgp` extra.

    A size factor is the library size without the half of the genes that differ most between the arms; otherwise insulin
    would make every other gene look lower in beta cells. Values that were normalized by other size factors, such as
    scran's, keep those. Fewer than 10 genes get none.

    The departures from the paper, besides the count likelihood:

    - **Fitting.** Closed-form and natural gradient updates replace L-BFGS. The variances have weak inverse gamma
      priors, and the length scale is summed over 0.3, 1 and 3 times the span of the pseudotime. A gene has one
      dispersion, from the most flexible model. Cells share at least 120 bins of time.
    - **The call** also needs a score test, which assumes no form of noise, that expression depends on the label among
      cells of equal time and batch.
    - **Assignments.** One gene's dropout or overdispersion looks like two arms. So counts keep the labels, and
      unlabeled cells lie midway. A Gaussian gene learns the assignments if one arm has under 20% of its cells at the
      gene's minimum, and those of the trunk if the labeled cells also allow an early time. With `share_assignments`, up
      to 128 genes vote, in three rounds.
    - **Crossing.** A branching gene keeps one arm above the other with prior probability 0.9, so that a gap near zero
      does not count as an early time. This weights the time and the Bayes factor, but not the curves or the ELBO.
    - **The prior of the time** is uniform from the split, where both arms have begun; stray labels well before it are
      ignored. Before it, the prior is half-normal, with a standard deviation of 0.4 times the arms' length and at least
      a tenth of the span, and the trunk's trend is no evidence. Where a gene is below 5% of its peak, the prior falls
      in proportion.
    - **Intervals.** A candidate stands for the times nearest to it, so an interval always has width. Probabilities of
      order are summed exactly.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(1000, mean_count=3)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> earliest_first = adata.var.query("bgp_branching").sort_values("bgp_time")
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    if not 0.5 <= confidence < 1:
        raise InputError(f"`confidence` must be at least 0.5 and below 1, not {confidence!r}.")
    if not 0 < fdr < 1:
        raise InputError(f"`fdr` must be between 0 and 1, not {fdr!r}.")
    pool = Workers(n_jobs, client)
    require_cells(adata.n_obs, _MIN_CELLS, "BGP")
    pseudotime, key = resolve_trajectory(adata, pseudotime, branch, key)
    validate_input_matrix(adata, pseudotime or f"{key}_pseudotime", layer)
    forks = read_arms(adata, pseudotime, branch, key, arms, trunk)
    keys = {name: key_added if len(forks) == 1 else f"{key_added}_{name}".replace("/", "|") for name in forks}
    forks = _select_comparable_forks(forks)
    grids = {name: _build_time_grids(fork, times, inducing) for name, fork in forks.items()}
    covariates = {name: _read_covariates(adata, fork, grids[name].scale, batch_key) for name, fork in forks.items()}

    results = {}
    with pool as workers:
        expression = select_expression(adata, layer, use_raw, mask_var, likelihood, workers)
        bytes_per_gene = 16 * len(CURVE_TIMES) + 8 * max(len(grid.candidates) for grid in grids.values())
        n_bytes = 2 * len(forks) * len(expression.names) * bytes_per_gene
        require_memory(n_bytes, "The result", "Subset the genes, or use fewer `times`.")
        used_rows = np.unique(np.concatenate([fork.rows for fork in forks.values()]))
        values = expression.load_values(adata, used_rows)

        from sctrees._methods.bgp.design import Design  # loads TensorFlow
        from sctrees._methods.bgp.fit import fit_genes

        for name, fork in forks.items():
            n_trunk, n_first, n_second = np.bincount(fork.label % 3)
            logger.info(
                f"BGP of {len(expression.genes):,} genes in {expression.source.description}, with the likelihood "
                f"{expression.likelihood!r}: {n_first:,} cells on {fork.names[0]!r}, {n_second:,} on "
                f"{fork.names[1]!r}, {n_trunk:,} on the trunk, {adata.n_obs - len(fork.rows):,} left out"
            )
            cells = covariates[name]
            cells = replace(cells, size_factor=expression.estimate_size_factors(fork.rows, cells, workers))
            scale, candidates, inducing_times = grids[name]
            unit_inducing = None if inducing_times is None else scale.to_unit(inducing_times)
            design = Design.from_cells(
                cells, expression.likelihood, confidence, scale.to_unit(candidates), unit_inducing
            )
            fork_values = values if len(fork.rows) == len(used_rows) else values[np.searchsorted(used_rows, fork.rows)]
            fits = fit_genes(fork_values, design, workers, share_assignments=share_assignments)
            results[keys[name]] = build_bgp_slots(
                adata, keys[name], fork, cells, grids[name], expression, *fits, confidence=confidence, fdr=fdr
            )

    params: dict[str, Any] = {
        "pseudotime": pseudotime,
        "branch": branch,
        "key": key,
        "layer": layer,
        "use_raw": use_raw,
        "mask_var": mask_var,
        "likelihood": likelihood,
        "batch_key": batch_key,
        "fdr": fdr,
        "confidence": confidence,
        "times": times,
        "inducing": inducing,
        "share_assignments": share_assignments,
    }
    if key_added not in results:
        results[key_added] = {"uns": {"forks": np.array(list(results), object)}}
    slots = results.pop(key_added)
    columns = [pseudotime or f"{key}_pseudotime"]
    slots["matrix"] = InputMatrix(layer, expression.counts is not None, expression.source.use_raw)
    return store_result(adata, key_added, tool="bgp", params=params, columns=columns, parts=results, copy=copy, **slots)


def _select_comparable_forks(forks: dict[str, Arms]) -> dict[str, Arms]:
    """Return the forks that can be fitted, and warn of the others. Raise `InputError` if there are none."""
    problems = {name: fork.problem for name, fork in forks.items() if fork.problem}
    if len(problems) == len(forks):
        raise InputError(next(iter(problems.values())))
    for name, problem in problems.items():
        warn(f"The fork {name!r} is skipped. {problem}")
    require_cells(max(len(fork.rows) for fork in forks.values()), _MIN_CELLS, "BGP")
    forks = {name: fork for name, fork in forks.items() if name not in problems}
    for fork in forks.values():
        if fork.n_overlapping_cells < _MIN_CELLS:
            warn(
                f"One of the arms {format_names(fork.names)} has only {fork.n_overlapping_cells} cells at times "
                "that the other reaches. Genes are called from cells of equal time, so few can be."
            )
    return forks


def _build_time_grids(fork: Arms, times: Any, inducing: Any) -> TimeGrids:
    """Return the time scale, the candidate times, and the inducing times (None for the full GP)."""
    scale = TimeScale.from_times(fork.time)
    split_time = estimate_split_time(scale.to_unit(fork.time), fork.label)

    def build_grid(value: Any, argument: str, *, endpoint: bool) -> Floats:
        if np.ndim(value) == 0:
            require_integer(value, argument, 2)
        if (n_points := np.size(value) if np.ndim(value) else value) > _MAX_GRID_POINTS:
            raise InputError(f"`{argument}` requests {n_points:,} times; the limit is {_MAX_GRID_POINTS:,}.")
        if np.ndim(value) == 0:
            return scale.from_unit(space_times(value, split_time, endpoint=endpoint))
        points = np.unique(np.asarray(value, float))
        if not np.isfinite(points).all() or not ((points >= scale.start) & (points < scale.end)).any():
            span = f"{scale.start:.4g} to {scale.end:.4g}"
            raise InputError(f"`{argument}` must be finite times on the scale of the pseudotime, which spans {span}.")
        return points

    is_full_gp = isinstance(inducing, str) and inducing == "all"
    if is_full_gp and (n_distinct := len(np.unique(fork.time))) > _MAX_GRID_POINTS:
        raise InputError(
            f"`inducing='all'` is limited to {_MAX_GRID_POINTS:,} distinct times, but there are {n_distinct:,}. "
            "Pass a number, such as 50."
        )
    return TimeGrids(
        scale,
        build_grid(times, "times", endpoint=False),
        None if is_full_gp else build_grid(inducing, "inducing", endpoint=True),
    )


def _read_covariates(adata: AnnData, fork: Arms, scale: TimeScale, batch_key: str | None) -> Covariates:
    batch, _ = read_batches(adata, batch_key, fork.rows)
    if not len(np.intersect1d(batch[fork.label > 0], batch[fork.label < 0])):
        raise InputError(
            f"No batch of `batch_key={batch_key!r}` has cells on both of the arms {format_names(fork.names)}, so a "
            "difference between the arms cannot be distinguished from one between batches."
        )
    return Covariates(np.clip(scale.to_unit(fork.time), 0, 1), fork.label, batch)
