"""The fates of a trajectory: where they are, how likely each cell is to reach them, and where their paths fork."""
