"""Lets models that may sleep take turns on a GPU."""
