"""Chains of Linear layers: fusing them, analysing them, and checking what an analyzer guarantees."""
