"""Bonsai's inputs and stored slots.

Data flows one way. `sources` selects which slot of an AnnData to use, `inputs` reads and validates it, and `features`
fits a noise model to the resulting arrays. `tree_features` repeats these steps for a stored tree.
"""
