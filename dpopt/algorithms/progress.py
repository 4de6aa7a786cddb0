"""Progress bars."""

import sys
from typing import Any


def progress_bar(wanted: bool | None, **looks: Any) -> Any:
    """A tqdm bar, which by default appears only in a terminal or a notebook."""
    from tqdm import tqdm

    if sys.stderr is None:  # as in a windowed program or a service
        wanted = False
    elif wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(disable=not wanted, **looks)
