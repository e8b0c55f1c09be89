"""Write, read and migrate the entries of `uns` and the slots that belong to them."""
