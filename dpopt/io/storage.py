"""Saving models and solutions in dpopt's own format, which holds no code."""

from zipfile import ZipFile

from dpopt.core.files import SAVED, SOURCES, Location, as_path, reading, replacing
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.io.archive import Reader, Writer
from dpopt.io.records import KINDS
from dpopt.solvers.results.evaluation import Evaluation

VERSION = 3


def model_of(item: MDP | Evaluation) -> MDP:
    return item if isinstance(item, MDP) else item.question.as_asked.mdp


def save(item: MDP | Evaluation, path: Location) -> None:
    """Save a model, or a result with its model, in a file that holds no code.

    The file appears whole or not at all, and never replaces one that `read` took the model from.

    Args:
        item: a model, a solution or an evaluation.
        path: a name that ends in .dpopt.

    Raises:
        ModelError: the path cannot be written, or a label is an object of the user's own class.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> import dpopt as dp
        >>> with TemporaryDirectory() as folder:
        ...     dp.save(dp.models.toymaker(), f"{folder}/toy.dpopt")
        ...     dp.load(f"{folder}/toy.dpopt").states.tolist()
        ['in_favour', 'out_of_favour']
    """
    if not isinstance(item, MDP | Evaluation):
        raise ModelError(
            f"Only models and their results can be saved, not a {type(item).__name__}."
        )
    if getattr(item, "own_program", False):
        raise ModelError(
            "A solution of your own cvxpy program cannot be saved whole, since that program is "
            "code. Write it to .xlsx or .json with dp.write, or save dp.evaluate of its policy."
        )
    if as_path(path).suffix.lower() != SAVED:
        raise ModelError(f"Cannot save {path}: its name must end in {SAVED}. See also dp.write.")
    with replacing(path, SOURCES.get(model_of(item), ())) as new, ZipFile(new, "w") as archive:
        Writer(archive, KINDS).write(item, version=VERSION)


def load(path: Location) -> MDP | Evaluation:
    """Read back what `save` wrote.

    Args:
        path: a .dpopt file.

    Returns:
        The model, solution or evaluation.

    Raises:
        ModelError: the file is damaged, or comes from a later version of dpopt.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> import dpopt as dp
        >>> with TemporaryDirectory() as folder:
        ...     dp.save(dp.solve(dp.models.toymaker(), dp.Average()), f"{folder}/toy.dpopt")
        ...     round(dp.load(f"{folder}/toy.dpopt").objective, 6)
        2.0
    """
    file = as_path(path)
    with reading(file, "a saved model or solution"), ZipFile(file) as archive:
        reader = Reader(archive, KINDS)
        if (version := reader.manifest["version"]) not in range(1, VERSION + 1):
            raise ModelError(
                f"{path} is in version {version} of the format, but this dpopt reads up to "
                f"version {VERSION}. Upgrade dpopt."
            )
        if not isinstance(item := reader.read(), MDP | Evaluation):
            raise ValueError("it holds neither")
    return item
