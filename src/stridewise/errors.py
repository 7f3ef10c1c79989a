"""The errors and the warning that stridewise itself raises."""


class Error(Exception):
    """The base of stridewise's own errors."""


class FallbackWarning(UserWarning):
    """Part or all of a function ran in NumPy instead of compiled code. Its answer is still right."""


class TraceError(Error):
    """The function does something that can't be compiled. Raised to the caller only under ``strict=True``."""

    def __init__(self, reason: str, at: tuple[str, int] | None = None, hint: str | None = None) -> None:
        super().__init__(reason, at, hint)
        self.reason, self.at, self.hint = reason, at, hint

    @property
    def advice(self) -> str:
        return self.reason + (f" ({self.hint})" if self.hint else "")

    def __str__(self) -> str:
        place = f"{self.at[0]}:{self.at[1]}: " if self.at else ""
        return place + self.advice


class Abandoned(Error):
    """Compiled loops met what they do not handle, and undid the call. The plain function runs in its place."""
