"""A Poisson log-normal factor model of counts."""
