"""The evaluators, one for each program form, and the number domains that they run in."""
