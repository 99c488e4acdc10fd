"""The search for an input on which a pair differs."""
