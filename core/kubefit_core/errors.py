"""Failures that a user can act on."""


class KubefitError(Exception):
    """Its message says what happened and what to do, and is shown without a traceback."""
