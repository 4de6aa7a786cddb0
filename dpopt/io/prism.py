"""PRISM's and Storm's explicit files: a .tra file, and the label and reward files beside it.

The two use the same extensions. Storm's .tra opens with a word, and PRISM's with counts.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import ModelError
from dpopt.io.cells import INTEGER
from dpopt.io.explicit import Explicit, Lines, parsing, real, whole

Entry = tuple[int, int, int, float, str]  # state, its choice, target, value, action


def read_explicit(path: Path) -> Explicit:
    with parsing(path) as lines:
        header = lines.take().lower().split()
        storm = header in (["mdp"], ["dtmc"])
        if re.search(r"\((CTMC|POMDP|I\w+|SMG)\)", "".join(lines.comments)) or not (
            storm or (len(header) in (2, 3) and header[0].isdecimal())
        ):
            raise ModelError(
                "Expected 'mdp', or the numbers of states, choices and transitions. "
                "Only MDPs and discrete-time Markov chains can be read."
            )
        chain = header == ["dtmc"] or len(header) == 2
        counts = [] if storm else [whole(text, "A count") for text in header]
        model, first = _transitions(lines, chain, counts)
    if (listed := path.with_suffix(".lab")).is_file():
        with parsing(listed, None if storm else "#") as lines:
            _read_labels(lines, model, storm)
    if (listed := path.with_suffix(".sta")).is_file():
        with parsing(listed) as lines:
            model.variables = _variables(lines, model.states)
    for file, name, by_state in _reward_files(path):
        with parsing(file) as lines:
            stated = None if storm else lines.take().split()
            paid = (
                _state_rewards(lines, model, stated)
                if by_state
                else _transition_rewards(lines, model, first, chain, stated)
            )
        if titled := re.search(r'Reward structure:? "(.+?)"', "".join(lines.comments)):
            name = titled[1]
        if storm:  # Storm is told which files to use, so each is also a structure of its own
            model.pay(file.stem.removeprefix(path.stem + "."), paid)
            other = Path(file.stem).with_suffix(".trans.rew" if by_state else ".state.rew")
            if not file.with_name(other.name).exists():
                continue
        model.pay(name, paid)
    return model


def _entries(lines: Lines, chain: bool, states: int, rows: bool = True) -> Iterator[Entry]:
    """Read `state choice target value [action]`, or `state value:target ... [action]`."""
    previous = choice = -1
    for line in lines:
        words = line.split()
        state = whole(words[0], "A state", states)
        if rows and len(words) > 1 and ":" in words[1]:
            previous, choice = state, choice + 1 if state == previous else 0
            action = "" if ":" in words[-1] else words.pop()
            for value, _, to in (word.partition(":") for word in words[1:]):
                yield state, choice, whole(to, "A target", states), real(value), action
            continue
        if chain:
            words = [words[0], "0", *words[1:3]] if len(words) < 5 else []
        if len(words) not in (4, 5):
            raise ModelError(f"Expected 'state {'' if chain else 'choice '}target value [action]'.")
        target, action = whole(words[2], "A target", states), "".join(words[4:])
        yield state, whole(words[1], "A choice"), target, real(words[3]), action


def _transitions(lines: Lines, chain: bool, counts: list[int]) -> tuple[Explicit, dict[int, int]]:
    """The model, and where each state's choices begin."""
    model, first, last = Explicit(), dict[int, int](), (-1, -1)
    for state, choice, target, chance, action in _entries(lines, chain, [*counts, 2**31][0]):
        if (state, choice) != last:
            if (state, choice) != (last[0], last[1] + 1) and (choice or state in first):
                raise ModelError("A state's lines must be together, with choices 0, 1, 2, ...")
            first.setdefault(state, len(model.owner))
            model.add_choice(state, action)
            last = state, choice
        elif action != model.names[-1]:
            raise ModelError(f"This choice was named {model.names[-1]!r} on the line before.")
        model.add_move(target, chance)
    if not model.owner:
        raise ModelError("There are no transitions.")
    found = [len(model.owner), len(model.target)][chain:]
    if counts and counts[1:] != found:
        raise ModelError(
            f"The header counts {counts[1:]}, but the file has {found}. Is it cut off?"
        )
    model.states = counts[0] if counts else 1 + max(*model.owner, *model.target)
    model.loop_deadlocks()
    return model, first


def _read_labels(lines: Lines, model: Explicit, storm: bool) -> None:
    """After the declarations, a line has a state and its labels: by name, or by PRISM's number."""
    names = _declared(lines) if storm else dict(re.findall(r'(\d+)="([^"]*)"', lines.take()))
    model.labels |= {name: model.labels.get(name, []) for name in names.values()}
    for line in lines:
        state, *words = line.split() if storm else re.split(r"\s*:\s*|\s+", line)
        at = whole(state, "A state", model.states)
        for word in filter(None, words):
            if word not in names:
                raise ModelError(f"Label {word!r} is not declared.")
            model.labels[names[word]].append(at)


def _declared(lines: Lines) -> dict[str, str]:
    if lines.take() != "#DECLARATION":
        raise ModelError("Expected #DECLARATION.")
    names: list[str] = []
    while (line := lines.take()) != "#END":
        if not line:
            raise ModelError("#END is missing.")
        names += line.split()
    return {name: name for name in names}


def _variables(lines: Lines, states: int) -> pd.DataFrame:
    names, rows = lines.take().strip("()").split(","), {}
    for line in lines:
        state, _, listed = line.partition(":")
        if len(texts := listed.strip("() ").split(",")) != len(names):
            raise ModelError(f"Expected a value for each of {', '.join(names)}.")
        rows[whole(state.strip(), "A state", states)] = [
            int(text) if INTEGER.fullmatch(text) else {"true": True, "false": False}.get(text, text)
            for text in texts
        ]
    return pd.DataFrame(list(rows.values()), list(rows), names)


def _reward_files(path: Path) -> Iterator[tuple[Path, str, bool]]:
    """Each reward file, its name unless it has a title, and whether it is by state."""
    pattern = re.escape(path.stem) + r"(\d*|\..+?)\.(srew|trew|state\.rew|trans\.rew)"
    for file in sorted(path.parent.iterdir()):
        if found := re.fullmatch(pattern, file.name):
            tag = found[1]
            if not (tag and path.with_name(f"{path.stem}{tag}.tra").exists()):  # another model's
                yield file, tag.removeprefix(".") or "rewards", found[2].startswith("s")


def _check_counts(stated: list[str] | None, states: int, entries: int) -> None:
    if stated is not None and stated[:1] + stated[1:][-1:] != [str(states), str(entries)]:
        raise ModelError(
            f"The header is {' '.join(stated)!r}, but the model has {states} states "
            f"and this file has {entries} rewards."
        )


def _state_rewards(lines: Lines, model: Explicit, stated: list[str] | None) -> Floats:
    paid = {}
    for state, *amount in map(str.split, lines):
        if (at := whole(state, "A state", model.states)) in paid:
            raise ModelError(f"State {at} already has a reward.")
        paid[at] = real(" ".join(amount))
    _check_counts(stated, model.states, len(paid))
    return np.array([paid.get(state, 0.0) for state in model.owner])


def _transition_rewards(
    lines: Lines, model: Explicit, first: dict[int, int], chain: bool, stated: list[str] | None
) -> sp.csr_array:
    moves, paid = set(zip(model.choice, model.target, strict=True)), {}
    for state, choice, target, amount, _ in _entries(lines, chain, model.states, rows=chain):
        move = first.get(state, len(model.owner)) + choice, target
        if move not in moves or move in paid or model.owner[move[0]] != state:
            raise ModelError("The model has no such transition, or it already has a reward.")
        paid[move] = amount
    _check_counts(stated, model.states, len(paid))
    entries = list(paid.values()), np.array(list(paid), int).reshape(-1, 2).T
    return sp.csr_array(entries, (len(model.owner), model.states), float)
