"""Three ways in which approximation fails where exact dynamic programming cannot."""

from itertools import pairwise

import numpy as np
import pandas as pd

import dpopt as dp
from dpopt import approximate as ap

discount = 0.9
goal = dp.Discounted(discount)


def failure(method, *arguments):
    try:
        method(*arguments)
    except dp.ConvergenceError as error:
        print(error)
        return error
    raise AssertionError("This was meant to fail.")


print("1. Fitted value iteration diverges.\n")
# Both states pay 1 and lead to the second, so both are worth 10. The fit is v = (w, 2w).
# A backup gives 1 + 1.8w in both, and least squares turns that into w' = 0.6 + 1.08w.
drift = dp.MDP.from_arrays([[[0, 1]], [[0, 1]]], rewards=[[1], [1]])
assert "diverge" in str(failure(ap.fitted_value_iteration, drift, goal, [1, 2]))
averaged = ap.fitted_value_iteration(drift, goal, ap.aggregation(lambda state: "both"))
program = ap.linear_program(drift, goal, [[1, 1], [1, 2]])
print(
    f"\nAveraging settles at {averaged.value[0]:.4g}; the program's bound is {program.bound:.4g}."
)
assert np.allclose(averaged.value, 10)


print("\n2. Approximate policy iteration chatters.\n")
# A walk on three states, with each action's Q-value fitted by a straight line in the state.
corridor = dp.MDP.from_arrays(
    np.eye(3)[[[0, 1], [0, 2], [1, 2]]], [[1, 0], [0, 1], [0, 2]], actions=["left", "right"]
)
last = failure(ap.least_squares_policy_iteration, corridor, goal, ap.polynomial(1)).solution
steps, rows = [*last.history, last], []
for before, step in pairwise(steps):
    # Each step fits the Q-values of the policy before it, and is greedy on that fit.
    error = (step.q_values - before.evaluation.q_values).abs().max()
    loss = (step.optimum.value - step.evaluation.value).max()
    rows.append((" ".join(step.policy.values()), error, loss))
table = pd.DataFrame(rows, columns=["policy", "error of the fit", "largest loss"])
print(f"\n{table.round(2).to_string(index=False)}\n")

worst_error, worst_loss = table["error of the fit"].max(), table["largest loss"].max()
bound = 2 * discount / (1 - discount) ** 2 * worst_error
print(f"In the limit the loss is at most 2γ/(1−γ)² × {worst_error:.2f} = {bound:.0f}.")
print(f"The loss observed is {worst_loss:.2f}: the bound holds, and says almost nothing.")
cured = ap.least_squares_policy_iteration(corridor, goal, ap.polynomial(1), conservative=True)
print(f"Conservative steps settle, with a loss of {cured.loss:.3f}.")
assert cured.loss < 0.1 < worst_loss < bound


print("\n3. A log misses actions.\n")
# Running fast pays more as the machine warms up, until it seizes. Operators know, so the log
# never shows a hot machine run fast, and a straight line predicts that it pays best of all.
truth = pd.DataFrame(
    [
        (0, "rest", 0, 0),
        (0, "fast", 1, 2),
        (1, "rest", 0, 0),
        (1, "fast", 2, 3),
        (2, "rest", 0, 0),
        (2, "fast", 2, -20),
    ],
    columns=["state", "action", "next_state", "reward"],
)
machine, log = dp.MDP.from_table(truth.assign(probability=1)), truth[truth.reward >= 0]
line = ap.polynomial(1)
careful = ap.fitted_q_iteration(log, goal, line, model=machine)
trusting = ap.fitted_q_iteration(log, goal, line, model=machine, neighbours="all")
for name, result in {"Only logged actions": careful, "Trusting the fit": trusting}.items():
    believed, earned = result.value[2], result.evaluation.value[2]
    print(f"{name}: {result.policy[2]} when hot; expects {believed:.1f}, earns {earned:.1f}.")
print("Never seen:", ap.estimate_model(log).unseen.tolist())
assert careful.loss == 0
assert trusting.loss > 100
