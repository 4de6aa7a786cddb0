from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from dpopt.io.interop import from_gymnasium, from_mdptoolbox, from_quantecon, to_quantecon

FOREST = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
REWARDS = np.array([[0, 0], [0, 1], [4, 2]])
PER_MOVE = REWARDS.T[:, :, None] * np.ones(3)


def values(mdp, discount=0.9):
    return dp.solve(mdp, dp.Discounted(discount)).value.tolist()


def sparse(array):
    return [sp.csr_matrix(matrix) for matrix in array]


@pytest.mark.parametrize("P", [FOREST, FOREST.tolist(), sparse(FOREST), np.array(sparse(FOREST))])
@pytest.mark.parametrize("R", [REWARDS, sp.csr_matrix(REWARDS), PER_MOVE, sparse(PER_MOVE)])
def test_mdptoolbox_forms(P, R):
    assert values(from_mdptoolbox(P, R)) == pytest.approx([26.244, 29.484, 33.484])


def test_mdptoolbox_layout_is_kept_when_the_shapes_allow_another():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (3, 3)), rng.random((3, 3))
    same = dp.MDP.from_arrays(P.transpose(1, 0, 2), R)
    assert values(from_mdptoolbox(P, R)) == pytest.approx(values(same))
    assert from_mdptoolbox(P, [1, 2, 3]).amounts.tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize(
    ("P", "R", "cause"),
    [
        (FOREST.transpose(1, 0, 2), REWARDS, "use MDP.from_arrays"),
        (FOREST, REWARDS.T, r"must be \(3,\), \(3, 2\) or \(2, 3, 3\)"),
        (FOREST[0], REWARDS, "one matrix per action"),
    ],
)
def test_mdptoolbox_never_guesses(P, R, cause):
    with pytest.raises(dp.ModelError, match=cause):
        from_mdptoolbox(P, R)


def test_quantecon_attributes():
    """Puterman's two-state example, in the fields that a DiscreteDP documents."""
    product = SimpleNamespace(
        R=np.array([[5, 10], [-1, -np.inf]]),
        Q=np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]]),
        s_indices=None,
        a_indices=None,
    )
    pairs = SimpleNamespace(
        R=np.array([5, 10, -1]),
        Q=sp.csr_matrix([[0.5, 0.5], [0, 1], [0, 1]]),
        s_indices=np.array([0, 0, 1]),
        a_indices=np.array([0, 1, 0]),
    )
    for ddp in (product, pairs):
        assert values(from_quantecon(ddp), 0.95) == pytest.approx([-60 / 7, -20])


@pytest.mark.parametrize("form", ["pairs", "product"])
def test_quantecon_both_ways(form):
    pytest.importorskip("quantecon")
    moves = [[0, 1, 0], [0.5, 0, 0.5], [0, 0, 1]]
    mdp = dp.MDP.from_pairs([0, 1, 1], ["b", "a", "b"], moves, costs=[1, 2, 9], terminal=[2])
    ddp = to_quantecon(mdp, 0.9, form)
    result, solution = ddp.solve(), dp.solve(mdp, dp.Discounted(0.9))
    assert -result.v == pytest.approx(solution.value.to_numpy())
    assert mdp.action_labels[result.sigma[1]] == solution.policy[1]
    assert values(from_quantecon(ddp)) == pytest.approx(result.v)


def make(name, **options):
    gymnasium = pytest.importorskip("gymnasium")
    return gymnasium.make(max(n for n in gymnasium.registry if n.startswith(f"{name}-")), **options)


def episode(env, policy, seed):
    (state, _), total = env.reset(seed=seed), 0.0
    first = state
    for period in range(10_000):
        state, reward, terminated, truncated, _ = env.step(policy.at(period)[state])
        total += reward
        if terminated or truncated:
            return first, total


@pytest.mark.parametrize("name", ["Taxi", "CliffWalking"])
def test_deterministic_environments_pay_exactly_our_values(name):
    env = make(name)
    solution = dp.solve(from_gymnasium(env), dp.Total())
    for seed in range(20):
        state, total = episode(env, solution.policy, seed)
        assert total == pytest.approx(solution.value[state])
    assert solution.objective == pytest.approx({"Taxi": 7.93, "CliffWalking": -13}[name])


def test_frozen_lake_within_its_time_limit():
    env, episodes = make("FrozenLake"), 600
    solution = dp.solve(from_gymnasium(env), dp.FiniteHorizon(env.spec.max_episode_steps))
    won = np.mean([episode(env, solution.policy, seed)[1] for seed in range(episodes)])
    assert won == pytest.approx(solution.objective, abs=3 * np.sqrt(0.25 / episodes))
    assert dp.solve(from_gymnasium(env), dp.Total()).objective == pytest.approx(14 / 17)


def test_environments_without_a_true_table():
    for env in (
        make("CartPole"),
        make("Taxi", fickle_passenger=True),
        {0: {0: [(1, 5, 0, False)]}},
    ):
        with pytest.raises(dp.ModelError):
            from_gymnasium(env)
