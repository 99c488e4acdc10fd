"""Stored findings of format 1, and their repro.py, import our analyzer from here."""

from fusionverify.linear.analyzer import analyze

__all__ = ["analyze"]
