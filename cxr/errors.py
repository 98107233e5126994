"""The exceptions that stand for an expected failure."""


class CxrError(Exception):
    """A failure that the user can mend. Its message names the cause and ends with the next step."""


class PassingFault(CxrError):
    """One that may be gone when the work is tried again, such as a server that does not answer."""


class NewerFormat(CxrError):
    """Something that a later release stored."""


class NoStudy(CxrError):
    """A folder is not inside a study."""


class NoSuchStage(CxrError):
    """`dvc.yaml` has no stage of that name."""
