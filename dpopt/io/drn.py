"""Storm's direct encoding: one file with the transitions, labels and reward models."""

import re
from itertools import zip_longest

import numpy as np

from dpopt.errors import ModelError
from dpopt.io.explicit import Explicit, Lines, parsing, real, whole
from dpopt.io.sources import File

STATE = re.compile(r"state\s+(\d+)\s*(?:\[([^\]]*)\])?(.*)")
ACTION = re.compile(r"action\s+([^\s\[]+)\s*(?:\[([^\]]*)\])?")
ON_NEXT_LINE = ("@parameters", "@reward_models", "@nr_states", "@nr_choices")


def read_drn(file: File) -> Explicit:
    with parsing(file, "//") as lines:
        header = _header(lines)
        model = Explicit(whole(header.get("@nr_states", ""), "@nr_states"))
        paid = _body(lines, model, header)
        if (choices := header.get("@nr_choices")) not in (None, str(len(paid))):
            raise ModelError(f"@nr_choices is {choices}, but there are {len(paid)} actions.")
    model.loop_deadlocks()
    columns = np.zeros((max(map(len, paid)), len(model.owner)))
    for choice, amounts in enumerate(paid):
        columns[: len(amounts), choice] = amounts
    written = header.get("@reward_models", "")
    if len(columns) > len(names := written.split()):  # a space follows each name, even an empty one
        names.insert([*written.split(" "), ""].index(""), "rewards")
    model.rewards = dict(zip(names, columns, strict=True))
    return model


def _header(lines: Lines) -> dict[str, str]:
    """The value of each @key, and of each $placeholder."""
    header, line = {}, lines.take()
    while line != "@model":
        key, _, value = map(str.strip, line.partition(":"))
        if not key.startswith(("@", "$")):
            raise ModelError("Expected a line such as '@type: MDP', or '@model' to end the header.")
        line = lines.take()
        if key in ON_NEXT_LINE and not line.startswith("@"):
            value, line = (
                lines.written[lines.number - 1] if key == "@reward_models" else line,
                lines.take(),
            )
        header[key] = value
    if header.get("@type", "").upper() not in ("MDP", "DTMC") or header.get("@parameters"):
        raise ModelError("Only a @type of MDP or DTMC, without parameters, can be read.")
    return header


def _body(lines: Lines, model: Explicit, header: dict[str, str]) -> list[list[float]]:
    """Fill in the model, and return each choice's rewards, those of its state included."""

    def number(text: str) -> float:
        text = text.strip()
        return real(header.get(text, text) if text.startswith("$") else text)

    def rewards(listed: str | None) -> list[float]:
        if not listed:
            return [0.0] * named
        counts.add(len(amounts := list(map(number, listed.split(",")))))
        if len(counts) > 1 or len(amounts) - named not in (0, 1):  # one may have no name
            expected = min(counts - {len(amounts)}, default=named)
            raise ModelError(f"There are {len(amounts)} rewards for {expected} reward models.")
        return amounts

    named, counts = len(header.get("@reward_models", "").split()), set[int]()
    state, own, paid = -1, [], []
    for line in lines:
        if found := STATE.fullmatch(line):
            if whole(found[1], "A state", model.states) != (state := state + 1):
                raise ModelError(f"Expected state {state}.")
            own = rewards(found[2])
            for label in re.findall(r'"[^"]*"|\S+', found[3]):
                if label[0] in "![{":
                    raise ModelError(f"Expected a label, not {label!r}.")
                model.labels.setdefault(label.strip('"'), []).append(state)
        elif (found := ACTION.fullmatch(line)) and state >= 0:
            model.add_choice(state, found[1].replace("__NOLABEL__", ""))
            paid.append(list(map(sum, zip_longest(own, rewards(found[2]), fillvalue=0.0))))
        elif ":" in line and model.owner[-1:] == [state]:
            target, _, chance = line.partition(":")
            model.add_move(whole(target.strip(), "A target", model.states), number(chance))
        else:
            raise ModelError("Expected a state, an action under it, or 'target : probability'.")
    if state + 1 != model.states or model.owner[-1:] != [state]:
        raise ModelError(f"The file ends in state {state} of {model.states}. Is it cut off?")
    return paid
