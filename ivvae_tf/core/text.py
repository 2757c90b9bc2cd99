"""Keeps users' text as text: in a command that a message suggests, and on a terminal."""

import csv
import glob
import io
import re
import shlex
from collections.abc import Iterable

# Control characters but for the tab and the line feed, and those that reverse the direction of writing.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNDECODED_BYTES = re.compile(r"[\udc80-\udcff]+")


def flag(name: str, value: object) -> str:
    """`--name=value`, quoted so that it can be pasted into a shell."""
    return f"--{name}={shlex.quote(str(value))}"


def list_flag(name: str, values: Iterable[str]) -> str:
    """A flag that takes a list with commas. Such flags are parsed as a row of CSV, so a value may hold a comma."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(values)
    return flag(name, row.getvalue())


def pattern_flag(name: str, file_name: str) -> str:
    """A flag that takes a glob pattern, with the pattern that matches just that name."""
    return flag(name, glob.escape(file_name))


def printable(text: str) -> str:
    """The text with the characters that a terminal would act on spelled out, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def decode_file_names(text: str) -> str:
    """Reads as UTF-8 the bytes that Python left undecoded in a file name, as it does in an ASCII locale."""

    def decode(match: re.Match[str]) -> str:
        return match[0].encode(errors="surrogateescape").decode(errors="surrogateescape")

    return text if text.isascii() else _UNDECODED_BYTES.sub(decode, text)
