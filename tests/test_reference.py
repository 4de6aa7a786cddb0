"""Each public function says what it takes and returns, in real types, and shows an example."""

import inspect
import re
from typing import Any

import pytest

import dpopt as dp

MODULES = {"": dp} | {
    f"{name}.": getattr(dp, name)
    for name in ("approximate", "interop", "io", "models", "plots", "teaching")
}
FUNCTIONS = {
    prefix + name: item
    for prefix, module in MODULES.items()
    for name in module.__all__
    if inspect.isfunction(item := getattr(module, name))
} | {
    f"MDP.{name}": getattr(dp.MDP, name)
    for name, item in vars(dp.MDP).items()
    if isinstance(item, staticmethod)
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_is_documented(name):
    text, signature = inspect.getdoc(FUNCTIONS[name]), inspect.signature(FUNCTIONS[name])
    described = re.findall(r"^    \*{0,2}(\w+): ", text, re.MULTILINE)
    assert [given for given in signature.parameters if given not in described] == []
    assert signature.return_annotation is None or re.search(r"^(Returns|Yields):", text, re.M)
    assert ">>> " in text
    named = (p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD)
    assert [p.name for p in named if p.annotation is Any] == []
