"""The errors that a user can put right."""


class QuatkgError(Exception):
    """A fault in the input, the config or the run. The message names the cause and the remedy."""


class Diverged(QuatkgError):
    """A loss or a score that is no longer finite. Other settings may do better."""
