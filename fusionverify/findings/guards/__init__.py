"""The guard that a pass lacks, as data: what it tests of a program, how it is found, and how it reads."""
