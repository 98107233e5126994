"""The one exception that stands for an expected failure."""


class CxrError(Exception):
    """A failure that the user can mend. Its message names the cause and ends with the next step."""
