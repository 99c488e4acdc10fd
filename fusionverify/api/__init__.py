"""The public functions, which the package exports by name, and the work behind each command."""
