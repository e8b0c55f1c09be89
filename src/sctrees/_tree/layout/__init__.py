"""Coordinates for drawing a tree."""
