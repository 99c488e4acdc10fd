"""One adapter for each compiler or file format. Importing this package imports no compiler."""
