"""Makes all that a command prints safe for a terminal, in any locale."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ivvae_tf.core.text import printable

# A progress bar starts a write by returning to the start of its line, or moves up in a write of its own.
_PROGRESS_BAR_MOVE = re.compile(r"\r|(\x1b\[A)+\Z")


class _EscapingStream:
    """Spells out control characters, and characters that the stream's encoding lacks."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        move = _PROGRESS_BAR_MOVE.match(text)
        start = move.end() if move else 0
        escaped = text[:start] + printable(text[start:])
        try:
            self._stream.write(escaped)
        except UnicodeEncodeError:
            encoding = self._stream.encoding
            self._stream.write(escaped.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def escaped_output() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(_EscapingStream(sys.stdout)),
        contextlib.redirect_stderr(_EscapingStream(sys.stderr)),
    ):
        yield
