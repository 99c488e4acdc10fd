"""The judge on programs that our generators never wrote, held against runs that do not involve it."""
