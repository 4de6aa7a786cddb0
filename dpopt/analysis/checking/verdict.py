"""What the cross-check's findings come to, in a sentence or two."""

from dpopt.analysis.checking.attempts import Attempt
from dpopt.analysis.checking.conditions import Condition
from dpopt.analysis.checking.judging import Mark


def verdict(
    attempts: list[Attempt],
    marks: dict[str, Mark],
    best: str | None,
    certificate: dict[str, Condition],
) -> str:
    """`certificate` has the optimality conditions of `best`, which the marks were measured from."""
    if best is None:
        return "NOT CHECKED: no method finished."
    wrong = [name for name, mark in marks.items() if mark.faults]
    broken = [name for name, condition in certificate.items() if not condition.holds]
    if wrong or broken:
        return f"FAILED: {', '.join(wrong + broken)}.{_who_is_right(attempts, marks, best, broken)}"
    programs = [tried for tried in attempts if tried.is_program]
    absent = [tried.method for tried in attempts if tried.method not in marks]
    count = len(attempts) - len(absent)
    if not any(tried.is_dynamic for tried in attempts):
        return "NOT CHECKED: no method of dynamic programming answered, such as policy_iteration."
    if any(tried.method in marks for tried in programs):
        if absent:
            return f"PASSED for {count} methods; no answer from {', '.join(absent)}."
        return f"PASSED: all {count} methods agree and the optimality conditions hold."
    if programs and all(tried.too_large for tried in programs):
        return (
            "PASSED without solving a linear program, as the model is too large for that. The "
            f"values and flows of {best} are a feasible primal and dual with no gap, measured on "
            "the model's own transitions."
        )
    return "NOT CHECKED: no linear program answered, such as dual_lp."


def _who_is_right(
    attempts: list[Attempt], marks: dict[str, Mark], best: str, broken: list[str]
) -> str:
    judged = [tried for tried in attempts if tried.method in marks]
    if broken:
        met = {t.method: marks[t.method].conditions.values() for t in judged if t.found}
        right = [name for name, own in met.items() if all(condition.holds for condition in own)]
        if right:
            return f" The certificate proves {' and '.join(right)} right, and {best} wrong."
        return " The certificate proves neither side right."
    wrong = [tried for tried in judged if marks[tried.method].faults]
    if not wrong:
        return ""
    proved = f" The certificate proves {best} right."
    if engines := dict.fromkeys(tried.engine for tried in wrong if tried.is_program):
        proved += f" It contradicts {' and '.join(engines)}: the model may be ill-conditioned."
    return proved
