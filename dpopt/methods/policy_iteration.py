"""Howard's policy iteration: solve the policy's equations, then act greedily on the solution.

An action changes only for one that is better by more than rounding, so ties cannot make it cycle.
Without discounting it starts from a policy that stops; for the average criterion it is the
multichain algorithm. It ends when the policy stays, or sooner if the bound is already met.
"""

from collections.abc import Iterator

from dpopt.methods.driver import Settings
from dpopt.problems import dynamics as dyn
from dpopt.problems.problem import Problem, Step


def policy_iteration(problem: Problem, settings: Settings) -> Iterator[Step]:
    model, policy, value = problem.model, settings.policy, settings.value
    if policy is None and value is not None:
        policy = dyn.backup(model, value).policy
    elif policy is None:
        policy = dyn.best_pairs(model, model.reward)
    policy, seen = problem.complete(policy), set()
    while True:
        seen.add(hash(policy.tobytes()))
        valuation = problem.evaluate(policy, settings.evaluation, value)
        value = valuation.value
        sweep = dyn.backup(model, value)
        better = problem.improve(policy, valuation, sweep)
        yield Step(value, policy, sweep, valuation.gain, final=hash(better.tobytes()) in seen)
        policy = better
