"""Build the stored result of `tl.bgp`, and read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from sctrees._adata.inputs.selection import find_indices, find_unique_indices
from sctrees._adata.inputs.validation import format_names, get_required
from sctrees._adata.methods.arms import Arms
from sctrees._adata.methods.bgp_expression import Expression, ExpressionSource, select_expression
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.results import expand_to_axis, read_result, validate_input_matrix
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bgp import order, summary
from sctrees._methods.bgp.binning import TimeScale
from sctrees._methods.bgp.covariates import Covariates
from sctrees._methods.bgp.summary import CURVE_TIMES, STATUSES, GeneFits, Likelihood, Votes

type Genes = str | Sequence[str] | None

_NOISE_COLUMNS = {"gaussian": "noise_variance", "negative_binomial": "dispersion"}


class TimeGrids(NamedTuple):
    """The time scale of one fork, with its candidate and inducing times in pseudotime."""

    scale: TimeScale
    candidates: Floats
    inducing: Floats | None  # None for the full GP


def build_bgp_slots(
    adata: AnnData,
    key: str,
    arms: Arms,
    cells: Covariates,
    grids: TimeGrids,
    expression: Expression,
    selected_fits: GeneFits,
    votes: Votes | None,
    *,
    confidence: float,
    fdr: float,
) -> dict[str, Any]:
    """Build the slots of one fork for `store_result`."""
    scale, times, inducing = grids
    n_batches = selected_fits.batch_effects.shape[1]
    fits = GeneFits.create_empty(np.full(len(expression.names), STATUSES.index("not selected")), len(times), n_batches)
    fits.set_rows(expression.genes, selected_fits)
    mean, low, high = summary.compute_mean_and_interval(fits.posterior, times, scale.end)
    adjusted_pvalue = summary.adjust_pvalues(fits.arm_pvalue)
    is_branching = (fits.log_bayes_factor > 0) & (adjusted_pvalue <= fdr)
    var = {
        "log_bayes_factor": fits.log_bayes_factor,
        "arm_pvalue": fits.arm_pvalue,
        "arm_pvalue_adj": adjusted_pvalue,
        "branching": is_branching,
        "time": mean,
        "time_low": low,
        "time_high": high,
        "higher_arm": pd.Categorical.from_codes(np.where(is_branching, fits.gap < 0, NULL), pd.Index(arms.names)),
        "length_scale": fits.length_scale * scale.span,
        "signal_variance": fits.signal_variance,
        _NOISE_COLUMNS[expression.likelihood]: fits.noise,
        "elbo": fits.elbo,
        "trunk_used": fits.trunk_used,
        "status": pd.Categorical.from_codes(fits.status, pd.Index(STATUSES)),
    }
    varm = {"posterior": fits.posterior, "curves": fits.curves.reshape(len(fits.curves), -1)}
    codes = expand_to_axis(arms.label % 3, arms.rows, adata.n_obs, NULL)
    obs = {
        "pseudotime": expand_to_axis(arms.time, arms.rows, adata.n_obs),
        "arm": pd.Categorical.from_codes(codes, pd.Index(["trunk", *arms.names])),
    }
    obsm = {}
    uns: dict[str, Any] = {
        "times": times,
        "arms": np.array(arms.names, object),
        "span": np.array([scale.start, scale.end]),
        "likelihood": expression.likelihood,
        "source": expression.source.fields,
        "n_cells": len(arms.rows),
    }
    if inducing is not None:
        uns["inducing"] = inducing
    if cells.size_factor is not None:
        obs["size_factor"] = expand_to_axis(cells.size_factor, arms.rows, adata.n_obs)
        if np.any((unit := expression.source.count_unit) != 1):
            obs["count_unit"] = unit
    if n_batches > 1:
        obs["batch"] = expand_to_axis(cells.batch, arms.rows, adata.n_obs, NULL)
        varm["batch_effects"] = fits.batch_effects
    if votes is not None:
        log_odds = summary.compute_label_log_odds(arms.label, confidence) + votes.log_odds.sum(axis=1)
        obs["assignment"] = expand_to_axis(expit(log_odds), arms.rows, adata.n_obs)
        obsm["votes"] = expand_to_axis(votes.log_odds, arms.rows, adata.n_obs)
        uns["voting_genes"] = expression.names[expression.genes[votes.genes]].to_numpy(object)
    uns["obs_columns"] = np.array(list(obs), object)

    def take_genes(entries: dict[str, Any], genes: slice) -> dict[str, Any]:
        return {f"{key}_{name}": values[genes] for name, values in entries.items()}

    if len(expression.names) > adata.n_vars:
        raw_only = slice(adata.n_vars, None)
        uns["raw_var"] = pd.DataFrame(take_genes(var, raw_only), expression.names[raw_only])
        uns["raw_varm"] = take_genes(varm, raw_only)
    return {
        "uns": uns,
        "obs": {f"{key}_{name}": values for name, values in obs.items()},
        "obsm": {f"{key}_{name}": values for name, values in obsm.items()},
        "var": take_genes(var, slice(adata.n_vars)),
        "varm": take_genes(varm, slice(adata.n_vars)),
    }


@dataclass(frozen=True)
class BgpResult:
    """A stored result, for the cells and genes now present."""

    adata: AnnData
    key: str
    entry: Entry

    @cached_property
    def gene_names(self) -> pd.Index:
        """`var_names`, then the fitted genes that only `raw` has. The methods take indices into these."""
        names = self.adata.var_names
        return names.append(self.entry["raw_var"].index) if "raw_var" in self.entry else names

    @property
    def likelihood(self) -> Likelihood:
        """The noise model; the first release had only the Gaussian."""
        return self.entry.get("likelihood", "gaussian")

    @property
    def size_factor(self) -> Floats | None:
        """The cells' size factors, if counts were fitted; NaN for excluded cells."""
        return self._find_obs("size_factor")

    @cached_property
    def source(self) -> ExpressionSource:
        """The matrix that was fitted; or the same counts, if they have been normalized or moved since."""
        fields = self.entry.get("source", {"layer": self.entry["params"].get("layer")})
        unit = self._find_obs("count_unit")
        if unit is None and self.size_factor is not None:
            unit = np.ones(self.adata.n_obs)
        source = ExpressionSource(**fields, count_unit=unit)
        if unit is None:
            validate_input_matrix(self.adata, self.key, is_exact=True)
        elif not source.holds_counts(self.adata):
            layer = self.entry["params"].get("layer")
            return select_expression(self.adata, layer, source.use_raw, None, "negative_binomial", Workers(1)).source
        return source

    @property
    def times(self) -> Floats:
        """The candidate branching times."""
        return np.asarray(self.entry["times"])

    @property
    def arm_names(self) -> list[str]:
        """The first arm and the second."""
        return [str(name) for name in self.entry["arms"]]

    @property
    def scale(self) -> TimeScale:
        """The map between pseudotime and unit time."""
        return TimeScale(*self.entry["span"])

    @property
    def cell_time(self) -> Floats:
        """The cells' pseudotime; NaN for excluded cells."""
        return self._get_slot("obs", "pseudotime").to_numpy(float)

    @property
    def cell_label(self) -> Ints:
        """+1 on the first arm, -1 on the second, otherwise 0."""
        first, second = (self._get_slot("obs", "arm").isin([name]).to_numpy() for name in self.arm_names)
        return first.astype(int) - second

    def get_var(self, name: str, genes: Ints | slice = slice(None)) -> Any:
        """Return the column `<key>_<name>` of `var` for `genes`."""
        return self._get_gene_slot("var", name, genes)

    def get_posterior(self, genes: Ints) -> Floats:
        """Return the posterior of the branching time (n_genes, n_candidates)."""
        return self._get_gene_slot("varm", "posterior", genes)

    def get_mode(self, genes: Ints) -> Floats:
        """Return the most probable candidate time, at which the stored curves diverge."""
        return self.times[self.get_posterior(genes).argmax(axis=1)]

    def get_curves(self, genes: Ints) -> Floats:
        """Return the arms' means, then their variances, at `CURVE_TIMES` (n_genes, 4, n_times)."""
        return self._get_gene_slot("varm", "curves", genes).reshape(len(genes), 4, len(CURVE_TIMES)).astype(float)

    def find_genes(self, genes: Genes, argument: str = "genes") -> Ints:
        """Return the indices of `genes`, which must have a fit; by default, the branching genes, strongest first."""
        if genes is None:
            called = np.flatnonzero(self.get_var("branching"))
            return called[np.argsort(-self.get_var("log_bayes_factor", called), kind="stable")]
        indices = find_indices(self.gene_names, genes, argument, "adata.var_names")
        unfitted: Bools = np.isnan(self.get_var("time", indices))
        if unfitted.any():
            names = self.gene_names[indices[unfitted]]
            statuses = pd.unique(self.get_var("status", indices[unfitted]))
            raise InputError(f"`{argument}`: {format_names(names)} has no fit, with status {format_names(statuses)}.")
        return indices

    def read_covariates(self, rows: Ints) -> Covariates:
        """Return the covariates of the fitted cells `rows`."""
        time = np.clip(self.scale.to_unit(self.cell_time[rows]), 0, 1)
        batch = self._find_obs("batch")
        batch = np.zeros(len(rows), int) if batch is None else batch[rows]
        return Covariates(
            time, self.cell_label[rows], batch, None if self.size_factor is None else self.size_factor[rows]
        )

    def read_values(self, genes: Ints) -> Floats:
        """Read the fitted matrix (n_obs, n_genes), as counts if those were fitted."""
        values = self.source.read_genes(self.adata, self.gene_names, genes, np.arange(self.adata.n_obs))
        return (values if isinstance(values, np.ndarray) else values.toarray()).astype(float)

    def read_observations(self, genes: Ints) -> tuple[Floats, Floats]:
        """Return the values that the likelihood models (n_obs, n_genes), and the offsets that add to the curves."""
        y, offset = summary.prepare_expression(self.likelihood, self.read_values(genes), self.size_factor)
        if (batch := self._find_obs("batch")) is not None:
            offset = offset + self._get_gene_slot("varm", "batch_effects", genes).T[batch]
        return y, offset

    def read_shared_log_odds(self, genes: Ints, rows: Ints) -> Floats | None:
        """Return the other genes' log odds of the first arm (n_rows, n_genes), if assignments were shared."""
        if "voting_genes" not in self.entry:
            return None
        voting_genes = find_unique_indices(self.gene_names, pd.Index(self.entry["voting_genes"]))
        return Votes(voting_genes, np.asarray(self._get_slot("obsm", "votes"))[rows]).sum_others(genes)

    def compute_assignments(self, genes: Ints) -> Floats:
        """Return the probability of the first arm (n_cells, n_genes); NaN before the gene branches."""
        time = self.cell_time
        require_memory(80 * len(time) * len(genes), "This table of assignments", "Name fewer `genes`.")
        if self.entry["params"]["share_assignments"]:
            probability = self._get_slot("obs", "assignment").to_numpy(float)[:, None]
        else:
            prior = summary.compute_label_log_odds(self.cell_label, self.entry["params"]["confidence"])
            fit = self.get_curves(genes), self.get_var(_NOISE_COLUMNS[self.likelihood], genes)
            observations = *self.read_observations(genes), self.scale.to_unit(time)
            probability = expit(
                prior[:, None] + summary.compute_expression_log_odds(self.likelihood, *observations, *fit)
            )
        return np.where(time[:, None] > self.get_mode(genes), probability, np.nan)

    def compute_order(self, genes: Ints) -> Floats:
        """Return the probability that the row's gene branches before the column's."""
        require_memory(24 * len(genes) ** 2, f"Comparing {len(genes):,} genes in pairs", "Name fewer `genes`.")
        return order.compute_order_probabilities(self.get_posterior(genes))

    def compute_order_edges(self, genes: Ints, confidence: float) -> tuple[Ints, Ints, Floats]:
        """Return the branch-order network: the positions in `genes` of each edge's two ends, and its probability."""
        if not 0.5 < confidence <= 1:
            raise InputError(f"`confidence` must be above 0.5 and at most 1, not {confidence!r}.")
        probability = self.compute_order(genes)
        earlier, later = np.nonzero(probability >= confidence)
        return earlier, later, probability[earlier, later]

    def _get_gene_slot(self, slot: str, name: str, genes: Ints | slice) -> Any:
        values = np.asarray(self._get_slot(slot, name))
        if f"raw_{slot}" in self.entry:
            values = np.concatenate([values, self.entry[f"raw_{slot}"][f"{self.key}_{name}"]])
        return values[genes]

    def _find_obs(self, name: str) -> Any:
        """Return a column that only some results have, or None."""
        return self._get_slot("obs", name).to_numpy() if name in self.entry.get("obs_columns", ()) else None

    def _get_slot(self, slot: str, name: str) -> Any:
        return get_required(getattr(self.adata, slot), f"{self.key}_{name}", "key", slot)


def read_bgp_result(adata: AnnData, key: str) -> BgpResult:
    """Read the result of `tl.bgp` for one fork."""
    entry = read_result(adata, key, "bgp")
    if "forks" in entry:
        raise NotFoundError(
            f"adata.uns[{key!r}] has one result per fork. Pass as `key` {format_names(entry['forks'])}."
        )
    return BgpResult(adata, key, entry)
