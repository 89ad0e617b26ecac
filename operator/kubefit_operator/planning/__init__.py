"""Decides whether a model needs a new plan, and gets one from a planning Job."""
