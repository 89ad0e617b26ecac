"""Tools for contributors. Not part of the distribution."""
