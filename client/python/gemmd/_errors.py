"""Every failure is a gemmd.Error; some are also what NumPy would raise."""


class Error(RuntimeError):
    """`status` is libgemmd's name for the kind of failure: "no_daemon", "limit", "not_found" and so on."""

    __module__ = "gemmd"

    def __init__(self, message: str, status: str = "invalid") -> None:
        super().__init__(message)
        self.status = status


class BadValueError(Error, ValueError):
    pass


class BadTypeError(Error, TypeError):
    pass
