"""A MkDocs hook: a page that `nav` does not list yet still appears, under "More"."""

from pathlib import Path
from typing import Any


def _pages(entry: Any) -> list[str]:
    if isinstance(entry, str):
        return [entry]
    inner = entry.values() if isinstance(entry, dict) else entry
    return [page for item in inner for page in _pages(item)]


def on_config(config: Any) -> None:
    present = {path.name for path in Path(config.docs_dir).glob("*.md")}
    if unlisted := sorted(present.difference(_pages(config.nav))):
        config.nav.insert(-1, {"More": unlisted})
