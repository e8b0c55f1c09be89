"""BnpC: a mixture of genotypes (Borgsmüller et al., 2020), by default constrained to a `tree`."""
