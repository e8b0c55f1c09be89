"""An immutable array-based tree, and the algorithms that need only a tree."""
