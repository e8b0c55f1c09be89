"""Inference on a fixed tree: support, posteriors, markers and placement."""
