"""Howard's policy iteration: solve v = r + γPv for the policy, then act greedily on v.

For average reward it solves g = Pg and g + h = r + Ph, and is the multichain algorithm.

Assumptions. Those of either problem. An undiscounted total starts from a policy that stops.

Stopping rule. The driver's; the step is final once an exactly evaluated policy repeats. An action
changes only for one that is better by more than rounding, so ties cannot make it cycle.
"""

from collections.abc import Iterator

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import FEW_STATES
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.problem import Problem, Step
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.rough_iteration import hastened

CLOSE = 1e-7  # how far the residual is cut, on a large discounted model, until the policy stays
ROUGHEST, FINEST = 0.03, 1e-4  # the range of that cut in a rough evaluation
PLAIN_POLICIES = 4  # after this many rough ones, a border that is still creeping is hastened
ROUGH_POLICIES = 200  # after this many it evaluates exactly, since only that is sure to end


def policy_iteration(problem: Problem, settings: Settings, rough: bool = False) -> Iterator[Step]:
    """With `rough`, the more states have changed their action, the rougher the next evaluation.

    That ends once the policy settles, or the errors mislead it into a cycle. It needs discounting.
    """
    model, policy, value = problem.model, settings.policy, settings.value
    if policy is None and value is not None:
        policy = problem.greedy(dyn.backup(model, value))
    elif policy is None:
        policy = dyn.best_pairs(model, model.reward)
    discounted = model.one_minus_discount > 0
    large = model.states > FEW_STATES and discounted and settings.evaluation == "auto"
    policy, reduction = problem.complete(policy), ROUGHEST if rough else CLOSE * large
    seen, changed = set[int](), 1.0

    def evaluate(policy: Ints, guess: Floats, reduction: float) -> Floats:
        return problem.evaluate(policy, settings.evaluation, guess, reduction).value

    while True:
        seen.add(hash(policy.tobytes()))
        valuation = problem.evaluate(policy, settings.evaluation, value, reduction)
        value = valuation.value
        backup = problem.backup(value)
        for better in problem.improvements(policy, valuation, backup):
            if not (repeated := hash(better.tobytes()) in seen):
                break
        final = repeated and not reduction
        yield Step(value, policy, backup, valuation.gain, final, not final, rough, evaluated=True)
        if reduction:
            before, changed = changed, float((better != policy).mean())
            if (repeated and (changed or reduction < 1e-3)) or len(seen) > ROUGH_POLICIES:
                reduction, seen = 0.0, set()
            elif rough:
                reduction = min(max(10 * changed, FINEST), ROUGHEST)
                if len(seen) > PLAIN_POLICIES and 2 * changed > before:
                    value = hastened(problem, model, policy, backup, evaluate, len(seen))
                    further = dyn.improved(model, dyn.backup(model, value), better)
                    better = better if hash(further.tobytes()) in seen else further
        policy = better
