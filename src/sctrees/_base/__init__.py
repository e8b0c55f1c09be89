"""Infrastructure that knows nothing of trees or AnnData."""
