"""Numerical routines that several methods share. They know nothing of trees or AnnData."""
