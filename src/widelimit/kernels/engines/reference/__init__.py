"""The reference engine, which takes every network. `recursion` is the file to read beside the papers."""
