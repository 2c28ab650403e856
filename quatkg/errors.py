"""The error that a user can put right."""


class QuatkgError(Exception):
    """A fault in the input, the config or the run. The message names the cause and the remedy."""
