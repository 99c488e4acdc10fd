"""ONNX. Importing this package does not import ONNX; importing its `adapter` does."""
