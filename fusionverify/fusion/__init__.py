"""Our own rewrites."""
