"""From targets to findings: search, shrink, compare with a baseline, distribute."""
