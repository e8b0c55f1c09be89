"""Bonsai (de Groot et al., 2026): the maximum-likelihood tree of points with standard errors."""
