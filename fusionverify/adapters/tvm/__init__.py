"""Apache TVM. Importing this package does not import TVM; importing its `adapter` does."""
