"""The rungs. Each takes a `Problem` and gives answers: equal, a witness, or why it is undecided."""
