"""Howard's policy iteration: solve the policy's equations, then act greedily on the solution.

An action changes only for one that is better by more than rounding, so ties cannot make it cycle.
Without discounting it starts from a policy that stops; for the average criterion it is the
multichain algorithm. It ends when the policy stays, or sooner if the bound is already met.
"""

from collections.abc import Iterator

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import FEW_STATES
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.problem import Problem, Step

CLOSE = 1e-7  # how far the residual is cut, on a large discounted model, until the policy stays
ROUGH_POLICIES = 200  # only exact evaluation is sure to end


def policy_iteration(problem: Problem, settings: Settings, rough: bool = False) -> Iterator[Step]:
    """With `rough`, a policy that is still changing is evaluated only as well as it deserves.

    That ends once the policy settles, or the errors mislead it into a cycle. It needs discounting.
    """
    model, policy, value = problem.model, settings.policy, settings.value
    if policy is None and value is not None:
        policy = dyn.backup(model, value).policy
    elif policy is None:
        policy = dyn.best_pairs(model, model.reward)
    large = (
        model.states > FEW_STATES and model.one_minus_discount > 0 and settings.evaluation == "auto"
    )
    policy, reduction = problem.complete(policy), 0.03 if rough else CLOSE * large
    seen: set[int] = set()
    while True:
        seen.add(hash(policy.tobytes()))
        valuation = problem.evaluate(policy, settings.evaluation, value, reduction)
        value = valuation.value
        backup = problem.backup(value)
        better = problem.improve(policy, valuation, backup)
        repeated = hash(better.tobytes()) in seen
        final = repeated and not reduction
        yield Step(value, policy, backup, valuation.gain, final, not final, shiftable=rough)
        if reduction:
            changed = float((better != policy).mean())
            if (repeated and (changed or reduction < 1e-3)) or len(seen) > ROUGH_POLICIES:
                reduction, seen = 0.0, set()
            elif rough:
                reduction = min(max(10 * changed, 1e-4), 0.03)
        policy = better
