"""Running the two sides, and holding the results against each other."""
