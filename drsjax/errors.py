"""The error for what a user can put right."""

import contextlib
from collections.abc import Iterator


class UserError(Exception):
    """Bad settings, data or workdir. The message is one line that names the cause."""


@contextlib.contextmanager
def naming(subject: object, separator: str = ": ") -> Iterator[None]:
    """Puts the file or section at fault before the message of any `UserError` inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}{separator}{error}") from error
