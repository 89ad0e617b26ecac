"""Reads of the cluster that only the command line makes."""
