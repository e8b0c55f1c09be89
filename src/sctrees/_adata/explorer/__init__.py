"""The content of the explorer, read from an AnnData."""
