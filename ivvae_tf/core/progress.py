"""Progress messages and bars. `logging.getLogger("ivvae_tf").setLevel(logging.WARNING)` silences both."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("ivvae_tf")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log.addHandler(_AboveTheBar())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def progress_bar(*iterable: Any, hidden: bool = False, **options: Any) -> tqdm:
    """A tqdm bar that shows only on a terminal or in a notebook, and leaves no line behind."""
    is_silenced = hidden or not log.isEnabledFor(logging.INFO)
    return tqdm(*iterable, disable=True if is_silenced else None, leave=False, **options)
