"""Read and validate what the arguments of a public call name. Nothing here writes to `adata`."""
