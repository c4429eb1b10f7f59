"""A finite POMDP given by its arrays."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sise_lightning.utils.errors import InputError, create_name_error
from sise_lightning.utils.validation import validate_discount, validate_integer

# Accepts a row of a few probabilities that were rounded to three digits, such as 0.333 three times.
ROW_SUM_TOLERANCE = 2e-3
# The maximum size of the transition or the observation array of a file or a derived model.
MAX_CELLS = 50_000_000
# The horizon of a problem without a step limit whose score is undiscounted, and so need not converge.
DEFAULT_HORIZON = 100
MAX_TRAINING_EPISODE_LENGTH = 1000


class RowError(InputError):
    """A row of probabilities is not a distribution. The file reader maps `array` and `row` to a line."""

    array: str
    row: tuple[np.intp, ...]


@dataclass(frozen=True, eq=False)
class RewardTable:
    """R(a, s, s', o) in two gathers: `rows[index[a, s, s'], o]`.

    `index` is an int32 array [A, S, S'] and `rows` a float64 array [K, O]. An axis on which the reward does
    not depend has size 1, so broadcast first: `index.expand(A, S, S)` and `rows.expand(-1, O)` in torch.
    """

    index: np.ndarray
    rows: np.ndarray

    def __getitem__(self, cell: tuple[Any, Any, Any, Any]) -> np.ndarray:
        """The rewards at `[a, s, s', o]`, each an integer or an array of integers."""
        sizes = (*self.index.shape, self.rows.shape[1])
        a, s, next_s, o = (i if n > 1 else np.zeros_like(i) for i, n in zip(cell, sizes, strict=True))
        return self.rows[self.index[a, s, next_s], o]


@dataclass(init=False, eq=False, repr=False)
class FinitePOMDP:
    """A POMDP with A actions, S states and O observations. `dataclasses.replace` gives a changed copy.

    A step from state s under action a draws s' from `transition[a, s]`, then o from `observation[a, s']`,
    and gives the reward R(a, s, s', o). No state is terminal.

    Args:
        transition: [A, S, S'] probabilities. Here and below, rows that are off by rounding are rescaled.
        observation: [A, S', O] probabilities.
        reward: [A, S], [A, S, S'] or [A, S, S', O], where any axis may have size 1. The attribute is a
            `RewardTable`; `expected_reward` is its [A, S] mean over s' and o.
        start: [S] probabilities of the first state; uniform by default.
        step_limit: the number of steps that count. None is the infinite-horizon problem; see `get_horizon`.
        observe_reward: whether an agent may read the rewards.
        score: the metric of the task: the discounted sum of rewards or the plain return.
        start_observation: the observation at reset. None gives the extra index O. "state" gives
            the first state, in an MDP: a model whose `observation` is the identity for every action.
    """

    transition: np.ndarray
    observation: np.ndarray
    reward: RewardTable
    start: np.ndarray
    discount: float
    step_limit: int | None
    observe_reward: bool
    score: Literal["discounted", "return"]
    start_observation: int | Literal["state"] | None
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    observation_names: tuple[str, ...]

    def __init__(
        self,
        transition: ArrayLike,
        observation: ArrayLike,
        reward: ArrayLike | RewardTable,
        start: ArrayLike | None = None,
        discount: float = 0.95,
        step_limit: int | None = None,
        observe_reward: bool = False,
        score: Literal["discounted", "return"] = "discounted",
        start_observation: int | Literal["state"] | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        observation_names: Sequence[str] | None = None,
    ) -> None:
        transition, observation = (
            _convert_to_array("transition", transition),
            _convert_to_array("observation", observation),
        )
        if transition.ndim != 3 or transition.shape[1] != transition.shape[2]:
            raise InputError(f"transition must have shape [actions, states, states], not {transition.shape}.")
        self.n_actions, self.n_states = transition.shape[:2]
        if observation.ndim != 3 or observation.shape[:2] != transition.shape[:2]:
            raise InputError(
                f"observation must have shape [{self.n_actions} actions, {self.n_states} states, "
                f"observations], not {observation.shape}."
            )
        self.n_observations = observation.shape[2]
        start = _convert_to_array(
            "start", np.full(self.n_states, 1 / self.n_states) if start is None else start
        )
        if start.shape != (self.n_states,):
            raise InputError(f"start must hold {self.n_states} probabilities, not shape {start.shape}.")

        self.state_names = _validate_names("state_names", state_names, self.n_states)
        self.action_names = _validate_names("action_names", action_names, self.n_actions)
        self.observation_names = _validate_names("observation_names", observation_names, self.n_observations)
        self.transition = self._normalize_rows("transition", transition)
        self.observation = self._normalize_rows("observation", observation)
        self.start = self._normalize_rows("start", start)
        self.reward = (
            reward
            if isinstance(reward, RewardTable)
            else _create_reward_table(_convert_to_array("reward", reward))
        )
        self.expected_reward = self._compute_expected_reward()

        if score not in ("discounted", "return"):
            raise create_name_error("score", str(score), ("discounted", "return"))
        if observe_reward not in (True, False):
            raise InputError(f"observe_reward must be True or False, not {observe_reward!r}.")
        if start_observation == "state":
            if self.n_observations != self.n_states or (self.observation != np.eye(self.n_states)).any():
                raise InputError("start_observation 'state' requires an identity observation matrix.")
        elif start_observation is not None:
            start_observation = validate_integer(
                "start_observation", start_observation, 0, self.n_observations
            )
        self.discount = validate_discount(discount)
        self.step_limit = None if step_limit is None else validate_integer("step_limit", step_limit, 1)
        self.observe_reward = bool(observe_reward)
        self.score = score
        self.start_observation = start_observation

    def __repr__(self) -> str:
        return (
            f"FinitePOMDP({self.n_states} states, {self.n_actions} actions, "
            f"{self.n_observations} observations, discount {self.discount:g})"
        )

    @property
    def is_mdp(self) -> bool:
        """Whether every state is observed, including the first."""
        return self.start_observation == "state"

    @property
    def episode_length(self) -> int:
        """Where the simulator truncates an episode. Training needs resets even if the problem has no end."""
        effective_horizon = round(1 / max(1 - self.discount, 1 / MAX_TRAINING_EPISODE_LENGTH))
        return self.get_horizon(self.discount) or max(DEFAULT_HORIZON, effective_horizon)

    def get_horizon(self, discount: float) -> int | None:
        """The number of steps that the score and the optimum cover at `discount`; None if infinite."""
        is_undiscounted = self.score == "return" or discount == 1
        return self.step_limit or (DEFAULT_HORIZON if is_undiscounted else None)

    def compute_fingerprint(self) -> str:
        """A hash of the problem, without names and without `step_limit` and `observe_reward`.

        A run's config overrides those two, and records them.
        """
        reward_index = np.broadcast_to(self.reward.index, self.transition.shape)[self.transition > 0]
        used_rows, reward_index = np.unique(reward_index, return_inverse=True)
        rows, row_index = np.unique(self.reward.rows[used_rows] + 0.0, axis=0, return_inverse=True)
        rows = rows[:, :1] if (rows == rows[:, :1]).all() else rows
        header = (self.observation.shape, self.discount, self.score, self.start_observation)
        digest = hashlib.sha256(repr(header).encode())
        # Single precision, since each `replace` renormalizes the rows and may change their last bits.
        for probabilities in (self.start, self.transition, self.observation):
            digest.update((probabilities + 0.0).astype("<f4").tobytes())
        digest.update(rows.astype("<f8").tobytes() + row_index.ravel()[reward_index].astype("<i8").tobytes())
        return digest.hexdigest()

    def with_observed_reward(self) -> FinitePOMDP:
        """The same task for an agent that also observes its rewards: observations become (o, r) pairs.

        A reward may depend on the state before the move, which an observation cannot. So each new state is
        an old one together with the row of rewards of the transition into it.
        """
        if self.is_mdp:  # a reward adds no information to an observed state
            return self
        rows, row_indices = np.unique(self.reward.rows, axis=0, return_inverse=True)
        rows = np.broadcast_to(rows, (len(rows), self.n_observations))
        a, s, next_s = np.nonzero(self.transition)
        row = row_indices.ravel()[np.broadcast_to(self.reward.index, self.transition.shape)[a, s, next_s]]
        unreachable_states = np.setdiff1d(np.arange(self.n_states), next_s)
        codes, entry_indices = np.unique(
            np.r_[next_s * len(rows) + row, unreachable_states * len(rows)], return_inverse=True
        )
        old_state, old_row = np.divmod(codes, len(rows))
        check_size(len(codes), self.n_actions, self.n_observations, "With observed rewards, the model")

        state, o = np.nonzero(self.observation.max(axis=0)[old_state])
        pairs, pair = np.unique(np.c_[o, rows[old_row[state], o]], axis=0, return_inverse=True)
        check_size(len(codes), self.n_actions, len(pairs), "With observed rewards, the model")
        observation = np.zeros((self.n_actions, len(codes), len(pairs)))
        observation[:, state, pair.ravel()] = self.observation[:, old_state[state], o]
        transition = np.zeros((self.n_actions, self.n_states, len(codes)))
        transition[a, s, entry_indices[: len(a)]] = self.transition[a, s, next_s]
        start = np.zeros(len(codes))
        start[np.searchsorted(old_state, np.arange(self.n_states))] = self.start
        return FinitePOMDP(
            transition[:, old_state],
            observation,
            pairs[None, None, None, :, 1],
            start,
            self.discount,
            self.step_limit,
            score=self.score,
            action_names=self.action_names,
            observation_names=[f"{self.observation_names[int(o)]}, reward {r}" for o, r in pairs],
        )

    def _normalize_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        sums = rows.sum(axis=-1)
        is_negative = rows.min(axis=-1) < 0
        is_invalid = is_negative | (np.abs(sums - 1) > ROW_SUM_TOLERANCE)
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            location = (
                f" for action '{self.action_names[index[0]]}' and state '{self.state_names[index[1]]}'"
                if index
                else ""
            )
            cause = (
                f"include {rows[index].min():g}, below 0"
                if is_negative[index]
                else f"sum to {sums[index]:g}, not 1"
            )
            error = RowError(f"The {name} probabilities{location} {cause}.")
            error.array, error.row = name, index
            raise error
        return rows / sums[..., None]

    def _compute_expected_reward(self) -> np.ndarray:
        full_shape = (*self.transition.shape, self.n_observations)
        reward_shape = (*self.reward.index.shape, self.reward.rows.shape[1])
        if any(
            size not in (1, expected_size)
            for size, expected_size in zip(reward_shape, full_shape, strict=True)
        ):
            raise InputError(
                f"reward must have shape {full_shape[:2]}, {full_shape[:3]} or {full_shape} "
                f"(actions, states, next states, observations; any may be 1), not {reward_shape}."
            )
        index = np.broadcast_to(self.reward.index, self.transition.shape)
        if reward_shape[3] == 1:
            return np.einsum("ast,ast->as", self.transition, self.reward.rows[index, 0])
        expected = np.empty(full_shape[:2])
        for a, s in np.ndindex(*full_shape[:2]):
            next_states = np.flatnonzero(self.transition[a, s])
            by_next_state = (
                self.reward.rows[index[a, s, next_states]] * self.observation[a, next_states]
            ).sum(axis=1)
            expected[a, s] = self.transition[a, s, next_states] @ by_next_state
        return expected


def check_size(states: int, actions: int, observations: int, subject: str) -> None:
    """Refuses a model whose arrays would exceed `MAX_CELLS`, before they are allocated."""
    if actions * states * max(states, observations) > MAX_CELLS:
        raise InputError(
            f"{subject} is too large: {actions:,} actions, {states:,} states and {observations:,} "
            f"observations. The limit on actions × states × the larger of states and observations "
            f"is {MAX_CELLS:,}."
        )


def _convert_to_array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array


def _validate_names(kind: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, range(count) if names is None else names))
    if len(texts) != count:
        raise InputError(f"{kind} has {len(texts)} entries, but the arrays need {count}.")
    name, occurrence_count = Counter(texts).most_common(1)[0]
    if occurrence_count > 1:
        raise InputError(f"{kind} repeats '{name}'.")
    return texts


def _create_reward_table(reward: np.ndarray) -> RewardTable:
    if not 2 <= reward.ndim <= 4:
        raise InputError(
            "reward must have 2 to 4 axes (actions, states, next states, observations), "
            f"not shape {reward.shape}."
        )
    reward = reward.reshape(reward.shape + (1,) * (4 - reward.ndim))
    reward = reward[tuple(slice(1 if stride == 0 else None) for stride in reward.strides)]  # undo broadcasts
    rows = reward.reshape(-1, reward.shape[3]).copy()
    return RewardTable(np.arange(len(rows), dtype=np.int32).reshape(reward.shape[:3]), rows)
