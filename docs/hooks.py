"""MkDocs hooks: the navigation follows the pages that exist, and links to examples keep working."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File


def on_config(config: Any) -> None:
    """`nav` gives the order. A page that it does not list goes under "More"."""
    unplaced = {path.name for path in Path(config.docs_dir).glob("*.md")}

    def placed(entry: Any) -> Any:
        if isinstance(entry, dict):
            ((title, pages),) = entry.items()
            return {title: kept} if (kept := list(filter(placed, pages))) else None
        present = entry in unplaced
        unplaced.discard(entry)
        return entry if present else None

    config.nav = list(filter(None, map(placed, config.nav)))
    if unplaced:
        config.nav.insert(-1, {"More": sorted(unplaced)})


def on_files(files: Any, config: Any) -> None:
    for script in Path(config.docs_dir).parent.glob("examples/*.py"):
        files.append(File.generated(config, f"examples/{script.name}", abs_src_path=str(script)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../examples/", "](examples/")
