"""PRISM's and Storm's explicit files: a .tra file, and the label and reward files beside it.

The two use the same extensions. Storm's .tra opens with a word, and PRISM's with counts. A .pexp
file has PRISM's files one after another.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import ModelError
from dpopt.io.cells import INTEGER
from dpopt.io.explicit import Explicit, Lines, parsing, real, whole
from dpopt.io.sources import File

Entry = tuple[int, int, int, float, str]  # state, its choice, target, value, action
REWARDS = re.compile(r"(\d*)\.([st])rew|(\..+?|\d*)\.(s)tate\.rew|(\..+?|\d*)\.(t)rans\.rew")
SECTION = re.compile(
    r"^(?:#\s*Reward structure.*\n)?"
    r"#\s*(Transitions|States|Labels|State rewards|Transition rewards)\b",
    re.MULTILINE,
)
ENDINGS = {"Transitions": ".tra", "States": ".sta", "Labels": ".lab"}


def read_pexp(file: File) -> Explicit:
    text, structure, parts = file.text(), 0, dict[str, File]()
    starts = list(SECTION.finditer(text))
    for found, end in zip(starts, [*(later.start() for later in starts[1:]), None], strict=False):
        if not (ending := ENDINGS.get(found[1])):
            kind = f".{found[1][0].lower()}rew"
            structure += kind == ".srew" or f"{structure}.trew" in parts or not structure
            ending = f"{structure}{kind}"
        if ending in parts:
            raise ModelError(f"{file.place} has two sections headed '# {found[1]}'.")
        part = "\n" * text.count("\n", 0, found.start()) + text[found.start() : end]  # same lines
        parts[ending] = replace(file, read=partial(part.encode, "utf-8"))
    if ".tra" not in parts:
        raise ModelError(f"{file.place} has no section headed '# Transitions'.")
    return _read(parts[".tra"], parts)


def read_explicit(file: File) -> Explicit:
    beside, stem = file.beside(), file.name.stem
    models = [name[:-4] for name in beside if name.lower().endswith(".tra")]

    def claim(model: str, name: str) -> tuple[bool, bool, int]:
        """PRISM numbers a model's reward files from 1, unless it has only one structure."""
        found = REWARDS.fullmatch(name, len(model)) if name.startswith(model) else None
        tag = found and found[1]
        earlier = [f"{model}{int(tag) - 1 or 2}"] if tag else []
        has = [
            any(f"{one}.{kind}rew" in beside for kind in "st") for one in (f"{model}1", *earlier)
        ]
        return bool(found), all(has) if tag else not has[0], len(model)

    own = {
        name[len(stem) :]: other
        for name, other in beside.items()
        if name in (f"{stem}.lab", f"{stem}.sta")
        or (
            claim(stem, name)[0]
            and claim(stem, name) >= max((claim(m, name) for m in models), default=())
        )
    }
    return _read(file, own)


def _read(file: File, parts: Mapping[str, File]) -> Explicit:
    """`parts` has the model's other files, by what follows its name."""
    with parsing(file) as lines:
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
    if ".lab" in parts:
        with parsing(parts[".lab"], None if storm else "#") as lines:
            _read_labels(lines, model, storm)
    if ".sta" in parts:
        with parsing(parts[".sta"]) as lines:
            model.variables = _variables(lines, model.states)
    titles, rewards = dict[str, str](), []
    for found in filter(None, map(REWARDS.fullmatch, sorted(parts))):
        tag, kind = (group for group in found.groups() if group is not None)
        with parsing(parts[found[0]]) as lines:
            stated = None if storm else lines.take().split()
            paid = (
                _state_rewards(lines, model, stated)
                if kind == "s"
                else _transition_rewards(lines, model, first, chain, stated)
            )
        if titled := re.search(r'Reward structure:? "(.+?)"', "".join(lines.comments)):
            titles[tag] = titled[1]
        rewards.append((tag, kind, paid, found[0]))
    sources: dict[tuple[str, str], str] = {}
    for tag, kind, paid, ending in rewards:
        name = titles.get(tag) or tag.removeprefix(".") or "rewards"
        if (other := sources.setdefault((name, kind), ending)) != ending:
            raise ModelError(
                f"{parts[other].place} and {parts[ending].place} both hold the rewards {name!r}. "
                "Move away the one that belongs to another model."
            )
        if storm:  # Storm is told which files to use, so each is also a structure of its own
            model.pay(
                (file.name.stem + ending).rpartition(".")[0].removeprefix(f"{file.name.stem}."),
                paid,
            )
        if not storm or sum(own == tag for own, *_ in rewards) > 1:
            model.pay(name, paid)
    return model


def _entries(lines: Lines, chain: bool, states: int, gaps: bool = False) -> Iterator[Entry]:
    """Read `state choice target value [action]`, or `state value:target ... [action]`.

    With `gaps`, a line of the second form may have no values.
    """
    previous = choice = -1
    for line in lines:
        words = line.split()
        state = whole(words[0], "A state", states)
        if ":" in "".join(words[1:2]) or (gaps and not any(map(str.isdecimal, words[1:2]))):
            previous, choice = state, choice + 1 if state == previous else 0
            action = "" if ":" in words[-1] or len(words) == 1 else words.pop()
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
    for state, choice, target, amount, _ in _entries(lines, chain, model.states, gaps=True):
        move = first.get(state, len(model.owner)) + choice, target
        if move not in moves or move in paid or model.owner[move[0]] != state:
            raise ModelError("The model has no such transition, or it already has a reward.")
        paid[move] = amount
    _check_counts(stated, model.states, len(paid))
    entries = list(paid.values()), np.array(list(paid), int).reshape(-1, 2).T
    return sp.csr_array(entries, (len(model.owner), model.states), float)
