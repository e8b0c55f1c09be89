"""Maximum-likelihood tree search by SPR, NNI and TBR moves."""
