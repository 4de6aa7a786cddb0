"""Operations on a model's bare arrays."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains.shifts import Csr, RepeatedRows, ShiftedArrays
from dpopt.algorithms.kernels import backups, chains, residuals
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays, threaded
from dpopt.algorithms.kernels.rows import renumber

SAMPLE = 100  # pairs that are looked at to choose between storage formats
LARGE_CHAIN = 15_000_000  # entries; a shifted model's smaller chains are written out
_NONE, _NO_INDICES = np.empty(0), np.empty(0, np.int32)


class Backup(NamedTuple):
    """One Bellman backup of `value`."""

    value: Floats
    backed_up: Floats
    policy: Ints  # a greedy pair for each state; -1 where it is terminal
    low: float  # least and greatest entry of backed_up - value
    high: float
    largest: float  # no entry of either vector is larger in size

    @property
    def residual(self) -> float:
        return max(-self.low, self.high)


def from_matrix(
    offsets: Ints, rows: sp.sparray, reward: Floats, row_of_pair: Ints | None = None
) -> ModelArrays:
    """An undiscounted model that takes over `rows`, which has a row per pair unless told."""
    rows = sp.csr_array(rows)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if row_of_pair is None:
        row_of_pair = np.arange(len(reward))
    indices = (offsets, row_of_pair, rows.indptr, rows.indices)
    offsets, row_of_pair, indptr, columns = (np.ascontiguousarray(a, np.int32) for a in indices)
    return ModelArrays(offsets, row_of_pair, indptr, columns, rows.data.astype(float), reward)


def discounted_like(new: ModelArrays, model: ModelArrays) -> ModelArrays:
    """`new`, with the discount of `model`."""
    return new._replace(discount=model.discount, one_minus_discount=model.one_minus_discount)


def row_matrix(model: ModelArrays) -> sp.csr_array:
    """The distinct rows, sharing the model's memory."""
    return sp.csr_array((model.data, model.indices, model.indptr), (model.rows, model.states))


def pair_matrix(model: ModelArrays) -> sp.csr_array:
    """A fresh matrix with a row for each pair."""
    return row_matrix(model)[model.row_of_pair]


def selector(columns: Ints, width: int, weights: Floats | None = None) -> sp.csr_array:
    """The matrix whose row i holds one entry, in column `columns[i]`."""
    weights = np.ones(len(columns)) if weights is None else weights
    return sp.csr_array((weights, columns, np.arange(len(columns) + 1)), (len(columns), width))


def owners(model: ModelArrays) -> Ints:
    """The state of each pair."""
    return np.repeat(np.arange(model.states, dtype=np.int32), np.diff(model.offsets))


def offsets_of(owner: Ints, states: int) -> Ints:
    """The inverse of `owners`."""
    offsets = np.zeros(states + 1, np.int32)
    np.cumsum(np.bincount(owner, minlength=states), out=offsets[1:])
    return offsets


def terminals(model: ModelArrays) -> Mask:
    return model.offsets[1:] == model.offsets[:-1]


def is_deterministic(model: ModelArrays) -> bool:
    return model.entries == model.rows


def of_policy(by_pair: Floats, policy: Ints) -> Floats:
    """Each state's entry under a policy; 0 where it has no pair."""
    if not len(by_pair):
        return np.zeros(len(policy))
    return np.where(policy >= 0, by_pair.take(policy), 0.0)


def sample_pairs(model: ModelArrays) -> tuple[Ints, Ints]:
    """Some pairs and their states, spaced by the golden ratio so as to follow no period."""
    pairs = (np.arange(SAMPLE) * 0.6180339887 % 1 * model.pairs).astype(np.int32)
    return pairs, model.offsets.searchsorted(pairs, "right") - 1


def expected_by_row(model: ModelArrays, value: Floats, out: Floats = _NONE) -> Floats:
    """Pv, for each distinct row."""
    out = out if len(out) else np.empty(model.rows)
    if isinstance(model, ShiftedArrays):
        return model.moves.expected(value, out)
    threaded(backups.expect_rows, model.indptr, len(model.data), *model[2:5], value, out)
    return out


def product(model: ModelArrays, value: Floats) -> Floats:
    """The same by scipy, as a check on the kernels, unless the matrix is not written out."""
    if isinstance(model, ShiftedArrays):
        return expected_by_row(model, value)
    return row_matrix(model) @ value


def arrivals(model: ModelArrays, flow: Floats) -> Floats:
    """The flow into each state, from that along each pair."""
    by_row = np.bincount(model.row_of_pair, flow, model.rows)
    if isinstance(model, ShiftedArrays):
        return model.moves.arrivals(by_row)
    return by_row @ row_matrix(model)


def _without_matrix(model: ModelArrays) -> ModelArrays:
    """For a kernel that is given what it needs of each row."""
    return ModelArrays._make((*model[:2], _NO_INDICES, _NO_INDICES, _NONE, *model[5:]))


def backup(model: ModelArrays, value: Floats) -> Backup:
    """Apply the Bellman operator."""
    out, policy = np.empty(model.states), np.empty(model.states, np.int32)
    back_up(model, value, out, policy)
    return backup_of(value, out, policy)


def back_up(
    model: ModelArrays, value: Floats, out: Floats, policy: Ints, expected: Floats = _NONE
) -> None:
    """A backup into these arrays. `expected`, if given, gets each row's expectation."""
    if len(expected) or model.rows < model.pairs or isinstance(model, ShiftedArrays):
        expected, model = expected_by_row(model, value, expected), _without_matrix(model)
    work = 2 * model.pairs if len(expected) else len(model.data)
    threaded(backups.maximise, model.offsets, work, model, value, expected, out, policy)


def backup_of(value: Floats, backed_up: Floats, policy: Ints) -> Backup:
    """A finished backup, with its residual's extremes."""
    low, high, size = backups.extremes(backed_up, value)
    return Backup(value, backed_up, policy, low, high, size + max(-low, high))


def best_pairs(model: ModelArrays, score: Floats) -> Ints:
    """Each state's first pair of highest score; -1 where none scores above -inf."""
    policy = np.empty(model.states, np.int32)
    threaded(backups.first_best, model.offsets, model.pairs // 2, model.offsets, score, policy)
    return policy


def advantages(model: ModelArrays, value: Floats) -> tuple[Floats, Floats]:
    """Each pair's r + γPv - v, and the most that rounding can have changed it."""
    centred, gap, noise = np.empty((model.rows, 3)), np.empty(model.pairs), np.empty(model.pairs)

    def centre(rows: Csr, out: Floats) -> None:
        threaded(residuals.centre_rows, rows[0], len(rows[1]), *rows, value, out)

    if isinstance(model, ShiftedArrays):
        model.moves.by_piece(centre, centred)
    else:
        centre(model[2:5], centred)
    model = _without_matrix(model)
    threaded(residuals.advantages, model.offsets, model.pairs, model, value, centred, gap, noise)
    return gap, noise


def rounding_by_state(model: ModelArrays, backup: Backup) -> Floats:
    """The residual that each state may show from rounding alone."""
    if isinstance(model, ShiftedArrays):
        return _rounding(model.only(backup.policy), backup)
    rounding = np.empty(model.states)
    residuals.backup_rounding(model, backup.policy, np.abs(backup.value), rounding)
    return rounding


def improved(model: ModelArrays, backup: Backup, current: Ints) -> Ints:
    """The backup's greedy policy, except that the current pair stays on a tie."""
    if isinstance(model, ShiftedArrays):
        old, new = model.only(current), model.only(backup.policy)
        lead = _step(new, backup.value) - _step(old, backup.value)
        return np.where(lead <= _rounding(new, backup), current, backup.policy)
    greedy = backup.policy.copy()
    residuals.keep_on_ties(model, backup.value, np.abs(backup.value), current, greedy)
    return greedy


def _step(chain: ModelArrays, value: Floats) -> Floats:
    return backup(chain, value).backed_up


def _rounding(chain: ModelArrays, backup: Backup) -> Floats:
    """The estimate of `residuals.backup_rounding`, for a model with no choice left."""
    size = _step(chain._replace(reward=np.abs(chain.reward), discount=1.0), np.abs(backup.value))
    return (4 + 2 * np.sqrt(chain.longest_row)) * EPSILON * size


def follow(model: ModelArrays, policy: Ints) -> ModelArrays:
    """The policy's chain: one pair and one row for each state, a free self-loop where it is -1."""
    if isinstance(model, ShiftedArrays) and policy.min() >= 0:
        moves = RepeatedRows(*model.moves.among(model.row_of_pair[policy]))
        if moves.entries > LARGE_CHAIN:
            each = np.arange(len(policy) + 1, dtype=np.int32)
            return ShiftedArrays.of(each, each[:-1], moves, model.reward[policy], *model[6:])
    return chosen_rows(model, policy, float)._replace(reward=of_policy(model.reward, policy))


def rows_of(model: ModelArrays, pairs: Ints) -> ModelArrays:
    """A plain model whose pair i moves as `pairs[i]` does. Its states and rewards mean nothing."""
    if not isinstance(model, ShiftedArrays):
        return model._replace(row_of_pair=model.row_of_pair[pairs])
    moves, rows = model.moves.among(model.row_of_pair[pairs])
    return ModelArrays(model.offsets, rows, *moves.written, *model[5:])


def chosen_rows(model: ModelArrays, pairs: Ints, precision: type) -> ModelArrays:
    """A copy of these pairs' rows, without rewards."""
    if isinstance(model, ShiftedArrays):
        moves = RepeatedRows(*model.moves.among(model.row_of_pair[pairs[pairs >= 0]]))
        moves.shared.check_room(moves.entries)
        pairs = np.where(pairs >= 0, np.cumsum(pairs >= 0, dtype=np.int32) - 1, np.int32(-1))
        model = ModelArrays(model.offsets, moves.picks, *moves.shared.written, *model[5:])
    starts = np.empty(len(pairs) + 1, np.int32)
    chains.measure_chain(model, pairs, starts)
    each, size = np.arange(len(starts), dtype=np.int32), int(starts[-1])
    weights: Floats = np.empty(size, precision)
    chain = ModelArrays(each, each[:-1], starts, np.empty(size, np.int32), weights, _NONE)
    chain, cramped = discounted_like(chain, model), np.empty(len(pairs), bool)
    threaded(chains.fill_chain, starts, 2 * size, model, pairs, each, chain, cramped)
    return chain


def reordered(model: ModelArrays, order: Ints) -> ModelArrays:
    """A copy in which state `order[i]` is state i, for backups only: its columns are not sorted."""
    counts, offsets = np.diff(model.offsets)[order], np.zeros_like(model.offsets)
    np.cumsum(counts, out=offsets[1:])
    pairs = np.arange(model.pairs) + (model.offsets[order] - offsets[:-1]).repeat(counts)
    row_of_pair, each = model.row_of_pair.take(pairs), np.arange(model.rows + 1, dtype=np.int32)
    kept, scratch = np.empty_like(each), np.empty_like(each)
    used = renumber(model.indptr, row_of_pair, np.full_like(each, -1), kept, scratch)
    rows = chosen_rows(model._replace(row_of_pair=each), kept[:used], float)
    rank = np.empty_like(counts)
    rank[order] = np.arange(model.states)
    return rows._replace(
        offsets=offsets,
        row_of_pair=row_of_pair,
        indices=rank.take(rows.indices),
        reward=model.reward.take(pairs),
    )


def mix(model: ModelArrays, weights: Floats) -> ModelArrays:
    """The model with one pair in each state that has any: its pairs, blended by weight."""
    acting, used = ~terminals(model), np.flatnonzero(weights)
    if isinstance(model, ShiftedArrays) and len(used):
        model, weights, used = model.only(used), weights[used], np.arange(len(used))
        if (weights == 1).all() and np.array_equal(np.diff(model.offsets), acting):
            return model
    blend = sp.csr_array(
        (weights[used], (owners(model)[used], model.row_of_pair[used])), (model.states, model.rows)
    )[acting]
    reward = np.bincount(owners(model), weights * model.reward, model.states)[acting]
    offsets = offsets_of(np.flatnonzero(acting), model.states)
    mixed = from_matrix(offsets, blend @ row_matrix(model), reward.astype(float))
    return discounted_like(mixed, model)


def transitions(model: ModelArrays) -> int:
    """How many there are, with a shared row counted for each pair that uses it."""
    lengths = model.moves.lengths() if isinstance(model, ShiftedArrays) else np.diff(model.indptr)
    return int(lengths[model.row_of_pair].sum())


def as_chain(model: ModelArrays) -> ModelArrays:
    """The chain of a model that has no choice left."""
    return follow(model, only_policy(model))


def only_policy(model: ModelArrays) -> Ints:
    """Each state's first pair."""
    return np.where(terminals(model), np.int32(-1), model.offsets[:-1])


def rearrange(
    model: ModelArrays, pairs: Ints, owner: Ints, reward: Floats, image: Ints, states: int
) -> tuple[ModelArrays, Ints]:
    """A model made of chosen pairs, in which state s has become `image[s]`.

    `pairs[i]` belongs to the new state `owner[i]` and pays `reward[i]`; a pair of -1 moves to the
    last new state. Also returns, for each new pair, its position i in these arguments.
    """
    order = np.argsort(owner, kind="stable")
    rows = sp.vstack(
        [row_matrix(model) @ selector(image, states), selector(np.array([states - 1]), states)]
    )
    wanted = np.append(model.row_of_pair, model.rows)[pairs[order]]
    used = np.zeros(model.rows + 1, bool)
    used[wanted] = True
    row_of_pair = (np.cumsum(used) - 1)[wanted]
    new = from_matrix(offsets_of(owner, states), rows.tocsr()[used], reward[order], row_of_pair)
    return discounted_like(new, model), order


def with_rests(model: ModelArrays) -> tuple[ModelArrays, Ints]:
    """Give each terminal state a free self-loop. Also returns each pair's origin, -1 for those."""
    resting = np.flatnonzero(terminals(model))
    if not len(resting):
        return model, np.arange(model.pairs)
    at = model.offsets[resting]
    rested = from_matrix(
        model.offsets + offsets_of(resting, model.states),
        sp.vstack([row_matrix(model), selector(resting, model.states)]),
        np.insert(model.reward, at, 0.0),
        np.insert(model.row_of_pair, at, model.rows + np.arange(len(resting))),
    )
    return discounted_like(rested, model), np.insert(np.arange(model.pairs), at, -1)
