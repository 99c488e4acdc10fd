"""Faults planted in right PyTorch fusions, in three float types, beside `assert_close`."""
