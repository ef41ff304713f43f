"""A spinner on standard error while a cluster loads. Only a terminal gets one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str], None]


@contextmanager
def progress() -> Iterator[Progress]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with console.status("Starting") as status:
        yield lambda text: status.update(Text(text))
