"""Each method's inputs and stored slots."""
