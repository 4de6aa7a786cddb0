"""`dpopt models`."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument

WIDTH = 100


def models(
    name: Annotated[str | None, Argument(help="Describe this one.", show_default=False)] = None,
) -> None:
    """List the library's models and their parameters."""
    # These load scipy.stats, which no other command should wait for.
    from dpopt.io.scenarios import library_model
    from dpopt.models import FAMILIES

    if name is not None:
        model = library_model(name)
        print(f"{_call(model, '')}\n\n{inspect.getdoc(model)}")
        return
    for family, members in FAMILIES.items():
        print(family)
        for model in members:
            print(f"{_call(model, '  ')}\n      {str(model.__doc__).splitlines()[0]}")
        print()
    print("`dpopt models NAME` gives a model's conventions. A scenario file sets its parameters.")


def _call(model: Callable[..., Any], indent: str) -> str:
    parameters = inspect.signature(model).parameters.values()
    shown = (p.name + ("" if p.default is p.empty else f"={p.default!r}") for p in parameters)
    text = f"{model.__name__}({', '.join(shown)})"
    hanging = indent + " " * (len(model.__name__) + 1)
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=hanging)
