"""The default model: clones are the nodes of a tree, and each variant has a history on it.

The root is the normal genotype. A variant is gained on one edge, or on none, and may be lost or become homozygous on
one edge below. With n nodes, the posterior is proportional to the product of

- `NODE_PRIOR` times the concentration, for each node;
- a flat Dirichlet-multinomial for the cells' nodes, and a flat Dirichlet for the edges' shares of the gains;
- 1 / (n_cells (n_cells + n_variants)) for each loss, and for each loss of heterozygosity;
- the probability of the calls, with each variant's error rates integrated over Beta priors that are learned.
"""
