"""Simulated counts of a study with paired samples."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.validation import require_integer
from sctrees._base.docs import fill_shared_docs
from sctrees._base.types import Seed

_N_TYPES = 5
_ABUNDANCE_FOLD_CHANGE = 3.0
_EXPRESSION_FOLD_CHANGE = 6.0
_INDUCED_FRACTION = 0.05  # of the genes
# Standard deviations on the natural log scale.
_GENE_SD = 1.0
_TYPE_SD = 0.7
_SAMPLE_SD = 0.15
_DONOR_ABUNDANCE_SD = 0.25
_CELL_SD = 0.3


@fill_shared_docs
def treated_samples(n_cells: int = 1200, n_genes: int = 400, n_donors: int = 4, *, rng: Seed = 0) -> AnnData:
    """Simulate UMI counts of five cell types in a control and a treated sample of each donor.

    The treatment triples the abundance of `"type 1"`, and induces 5% of the genes sixfold in every type.
    Each sample has its own batch effect.

    Parameters
    ----------
    n_cells, n_genes, n_donors
        The numbers of cells, genes and donors.
    {rng}

    Returns
    -------
    Sparse counts in `X`; `cell_type`, `sample`, `donor` and `condition` in `obs`; and the boolean `var["induced"]`.

    Examples
    --------
    >>> sct.datasets.treated_samples().obs["sample"].nunique()
    8
    """
    for value, name in ((n_cells, "n_cells"), (n_genes, "n_genes"), (n_donors, "n_donors")):
        require_integer(value, name)
    generator = np.random.default_rng(rng)
    sample = np.arange(n_cells) % (2 * n_donors)
    donor, is_treated = np.divmod(sample, 2)
    log_abundance = generator.normal(0, _DONOR_ABUNDANCE_SD, (n_donors, _N_TYPES))[donor]
    log_abundance[:, 0] += np.log(_ABUNDANCE_FOLD_CHANGE) * (is_treated - 0.5)
    cell_type = generator.gumbel(log_abundance).argmax(axis=1)
    is_induced = np.arange(n_genes) < _INDUCED_FRACTION * n_genes
    log_mean = (
        generator.normal(generator.normal(0, _GENE_SD, n_genes), _TYPE_SD, (_N_TYPES, n_genes))[cell_type]
        + generator.normal(0, _SAMPLE_SD, (2 * n_donors, n_genes))[sample]
        + np.log(_EXPRESSION_FOLD_CHANGE) * np.outer(is_treated, is_induced)
    )
    counts = sparse.csr_matrix(generator.poisson(generator.lognormal(log_mean, _CELL_SD)).astype(np.int32))
    conditions = ["control", "treated"]
    donors = [f"donor {index + 1}" for index in range(n_donors)]
    columns = {
        "cell_type": (cell_type, [f"type {index + 1}" for index in range(_N_TYPES)]),
        "sample": (sample, [f"{name} {condition}" for name in donors for condition in conditions]),
        "donor": (donor, donors),
        "condition": (is_treated, conditions),
    }
    obs = {name: pd.Categorical.from_codes(codes, pd.Index(names)) for name, (codes, names) in columns.items()}
    return AnnData(
        counts,
        pd.DataFrame(obs, [f"cell{i}" for i in range(n_cells)]),
        pd.DataFrame({"induced": is_induced}, [f"gene{i}" for i in range(n_genes)]),
    )
