"""What is kept of a failure, and the one recorder that keeps it."""
