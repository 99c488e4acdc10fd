"""The ways to prove a pair equal."""
