"""Read the samples of a study, and build the design matrix that compares two of their conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names, get_obs_column
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Bools, Floats, Ints

type Design = str | Sequence[str] | None
"""A formula, or the names of covariates."""

_MIN_MEDIAN_CELLS = 3  # per sample; with fewer, the column identifies cells


class NoReplicatesError(InputError):
    """The samples cannot show how much replicates differ."""


@dataclass(frozen=True)
class SampleDesign:
    """The samples, and a linear model of them whose last column is the effect to test."""

    sample: Ints  # (n_obs,): NULL for a cell that is not used
    conditions: pd.Series  # (n_samples,), indexed by the samples' names
    matrix: Floats  # (n_samples, n_columns)
    contrast: tuple[str, str] | None  # the tested and the reference condition; None for a numeric condition
    columns: list[str]  # of obs, all that were read

    @property
    def description(self) -> str:
        """The comparison in words."""
        return f"per unit of {self.conditions.name}" if self.contrast is None else " against ".join(self.contrast)

    def select_samples(self, is_selected: Bools) -> Self:
        """Return the design of some samples, without redundant covariates. Raise unless the effect can be tested."""
        conditions = self.conditions[is_selected]
        for level in self.contrast or ():
            if (n_samples := (conditions == level).sum()) < 2:
                raise NoReplicatesError(
                    f"The condition {level!r} has {n_samples} of the 2 samples that a test needs. Samples are the "
                    "replicates: the cells of one sample cannot show whether a difference is due to the condition, or "
                    "is the usual difference between any two samples."
                )
        matrix = self.matrix[is_selected]
        independent: list[int] = []
        for column in range(matrix.shape[1]):
            if np.linalg.matrix_rank(matrix[:, [*independent, column]]) > len(independent):
                independent.append(column)
        if matrix.shape[1] - 1 not in independent:
            raise NoReplicatesError(
                f"`condition_key={conditions.name!r}` is confounded with the covariates in `design`, so its effect "
                "cannot be estimated. Name donors in `design` only if they have samples in several conditions."
            )
        if len(matrix) <= len(independent):
            raise NoReplicatesError(
                f"The model has {len(independent)} parameters for {len(matrix)} samples, which leaves no replicates. "
                "Remove covariates from `design`."
            )
        sample = np.r_[np.where(is_selected, is_selected.cumsum() - 1, NULL), NULL][self.sample]
        return replace(self, sample=sample, conditions=conditions, matrix=matrix[:, independent])


def read_design(
    adata: AnnData, sample_key: str, condition_key: str, design: Design, contrast: Sequence[Any] | None
) -> SampleDesign:
    """Read the samples, their conditions and their covariates from `obs`, and validate the comparison."""
    from formulaic.errors import FormulaicError  # importing formulaic takes 0.2 s

    sample, names = read_groups(adata, sample_key, "sample_key")
    if n_missing := (sample == NULL).sum():
        raise InputError(f"`sample_key={sample_key!r}` is missing for {n_missing:,} cells. Label them or drop them.")
    if not len(sample) or np.median(np.bincount(sample)) < _MIN_MEDIAN_CELLS:
        raise NoReplicatesError(
            f"Most samples of `sample_key={sample_key!r}` have fewer than {_MIN_MEDIAN_CELLS} cells. Samples are the "
            "replicates, never cells: name the column that identifies each donor's or animal's sample."
        )
    conditions = _read_sample_values(adata, condition_key, "condition_key", sample, names)
    try:
        covariates, covariate_names = _build_covariates(adata, design, condition_key, sample, names)
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"`design={design!r}` is not a valid formula: {error}") from error
    levels = None
    if contrast is None and pd.api.types.is_numeric_dtype(conditions) and conditions.nunique() > 2:
        effects = conditions.to_numpy(float)[:, None]
    else:
        categories = pd.Index([str(name) for name in pd.Categorical(conditions).remove_unused_categories().categories])
        conditions = conditions.astype(str).astype(pd.CategoricalDtype(categories))
        levels = _resolve_contrast(categories, contrast, condition_key)
        effects = conditions.to_numpy(str)[:, None] == [*categories.difference(list(levels)), levels[0]]
    matrix = np.c_[np.ones(len(names)), covariates, effects].astype(float)
    columns = [sample_key, condition_key, *covariate_names]
    return SampleDesign(sample, conditions, matrix, levels, columns).select_samples(np.ones(len(names), bool))


def validate_alpha(alpha: float) -> None:
    """Raise unless `alpha` is a false discovery rate."""
    if not 0 < alpha < 1:
        raise InputError(f"`alpha` must lie between 0 and 1, not {alpha!r}.")


def _read_sample_values(adata: AnnData, column: str, argument: str, sample: Ints, names: list[str]) -> pd.Series:
    """Return each sample's value in a column of `obs`, which must be the same for all of its cells."""
    values = get_obs_column(adata, column, argument)
    if n_missing := values.isna().sum():
        raise InputError(f"`{argument}`: obs[{column!r}] is missing for {n_missing:,} cells. Label them or drop them.")
    first_rows = np.unique(sample, return_index=True)[1]
    codes = pd.factorize(values)[0]
    if len(mixed := np.unique(sample[codes != codes[first_rows][sample]])):
        raise InputError(
            f"`{argument}`: obs[{column!r}] varies within the samples {format_names(names[i] for i in mixed)}. Each "
            "sample must have one value. For paired donors, give each combination of donor and condition its own name "
            "in `sample_key`, and pass the donors' column as `design`."
        )
    return values.iloc[first_rows].set_axis(names).rename(column)


def _build_covariates(
    adata: AnnData, design: Design, condition_key: str, sample: Ints, names: list[str]
) -> tuple[Floats, list[str]]:
    """Return the model matrix of the terms of `design` other than the condition, and the columns that they read."""
    from formulaic import Formula, SimpleFormula

    if not isinstance(design, str) or design in adata.obs:
        columns = [design] if isinstance(design, str) else list(() if design is None else design)
        design = " + ".join(["1", *(f"`{column}`" for column in columns)])
    formula = Formula(design)
    if not isinstance(formula, SimpleFormula):
        raise InputError(f"`design={design!r}` must be one-sided, such as '~ donor + {condition_key}'.")
    variables = {term: SimpleFormula([term]).required_variables for term in formula}
    if any(condition_key in used and len(used) > 1 for used in variables.values()):
        raise InputError(f"`design={design!r}` has an interaction with the condition. Test each subset by itself.")
    covariates = SimpleFormula([term for term, used in variables.items() if condition_key not in used])
    columns = sorted(map(str, covariates.required_variables))
    table = pd.DataFrame({name: _read_sample_values(adata, name, "design", sample, names) for name in columns}, names)
    matrix = np.asarray(covariates.get_model_matrix(table, context={}, na_action="ignore"), float)
    if not np.isfinite(matrix).all():
        raise InputError(f"`design={design!r}` gives values that are not finite.")
    return (matrix - matrix.mean(axis=0)) / np.where(np.ptp(matrix, axis=0), np.ptp(matrix, axis=0), 1), columns


def _resolve_contrast(categories: pd.Index, contrast: Sequence[Any] | None, condition_key: str) -> tuple[str, str]:
    if contrast is None and len(categories) == 2:
        return categories[1], categories[0]
    levels = [] if contrast is None or isinstance(contrast, str) else [str(level) for level in contrast]
    if len(levels) != 2 or levels[0] == levels[1]:
        raise InputError(
            f"`condition_key={condition_key!r}` has the values {format_names(categories)}. Name two different ones as "
            "`contrast=(tested, reference)`."
        )
    find_indices(categories, levels, "contrast", f"obs[{condition_key!r}]")
    return levels[0], levels[1]
