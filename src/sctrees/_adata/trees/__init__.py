"""Trees stored in an AnnData."""
