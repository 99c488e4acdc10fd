"""Findings and runs as folders, text, HTML and XML. Reading any of them executes nothing."""
