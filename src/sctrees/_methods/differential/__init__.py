"""Statistics of studies with several samples, in which the samples are the replicates."""
