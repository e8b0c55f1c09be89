"""The branching Gaussian process (Boukouvalas, Hensman and Rattray, 2018).

`model` defines it in GPflow. `gaussian` and `negative_binomial` maximize its ELBO for many genes and candidate times.
`arm_test`, `binning`, `covariates`, `order` and `summary` import without GPflow.
"""
