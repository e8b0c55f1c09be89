"""The Brownian motion likelihood on a tree, and its data structures."""
