"""sb3-contrib's RecurrentPPO, and Stable-Baselines3's PPO and SAC on stacked frames."""

import time
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize
from torch import Tensor

from benchmarks.control.gym_envs import AppendLastAction, create_gym_factory
from benchmarks.control.problems import CARTPOLE, REPEAT_PREVIOUS, TIGER
from benchmarks.control.records import Job, Record
from benchmarks.control.scoring import Evaluator
from sise_lightning.envs.simulator import Task
from sise_lightning.envs.spaces import ActionCodec

IMPORT_STATEMENT = "import sb3_contrib, torch._dynamo"  # an optimizer's first use imports the second
DEFAULT_DISCOUNT = 0.99
_ALGORITHMS = {
    "recurrent-ppo": (RecurrentPPO, "MlpLstmPolicy"),
    "stacked-ppo": (PPO, "MlpPolicy"),
    "stacked-sac": (SAC, "MlpPolicy"),
}
_RELU_LAYER = {"net_arch": [64], "activation_fn": torch.nn.ReLU}


class PeerConfig(NamedTuple):
    num_envs: int
    frame_count: int
    normalize_observations: bool
    arguments: dict[str, Any]  # of the algorithm's constructor


class PPOSettings(NamedTuple):
    """The fields from `n_steps` on are arguments of `PPO` and `RecurrentPPO`."""

    num_envs: int
    memory_size: int  # LSTM units, or stacked frames
    ortho_init: bool
    n_steps: int
    batch_size: int
    n_epochs: int
    gamma: float
    gae_lambda: float
    ent_coef: float
    learning_rate: float

    def create_config(self, method: str, normalize_observations: bool) -> PeerConfig:
        is_recurrent = method == "recurrent-ppo"
        lstm = {"lstm_hidden_size": self.memory_size} if is_recurrent else {}
        arguments = dict(list(self._asdict().items())[self._fields.index("n_steps") :])
        arguments["policy_kwargs"] = _RELU_LAYER | lstm | {"ortho_init": self.ortho_init}
        frame_count = 1 if is_recurrent else self.memory_size
        return PeerConfig(self.num_envs, frame_count, normalize_observations, arguments)


TUNED_SETTINGS = {
    ("recurrent-ppo", TIGER.name): PPOSettings(32, 32, True, 20, 320, 6, 0.75, 0.5, 0.2, 6e-3),
    ("recurrent-ppo", CARTPOLE.name): PPOSettings(8, 64, False, 32, 256, 20, 0.98, 0.8, 0, 1e-3),
    ("recurrent-ppo", REPEAT_PREVIOUS.name): PPOSettings(32, 32, True, 51, 408, 4, 0.5, 0.8, 0, 8e-3),
    ("stacked-ppo", TIGER.name): PPOSettings(32, 6, True, 20, 320, 6, 0.75, 0.5, 0.2, 6e-3),
    ("stacked-ppo", CARTPOLE.name): PPOSettings(8, 2, True, 32, 256, 20, 0.98, 0.8, 0, 1e-2),
    ("stacked-ppo", REPEAT_PREVIOUS.name): PPOSettings(8, 4, True, 51, 408, 8, 0.5, 0.8, 0, 8e-3),
}
# For the `practical` and `held-out` suites. Every other argument has the library's default.
_PRACTICAL_ARGUMENTS: dict[str, dict[str, Any]] = {
    "recurrent-ppo": {
        "n_steps": 128,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "policy_kwargs": _RELU_LAYER | {"lstm_hidden_size": 64},
    },
    "stacked-ppo": {"n_steps": 250, "batch_size": 100},
    "stacked-sac": {
        "learning_starts": 2000,
        "learning_rate": 1e-3,
        "gradient_steps": 2,  # for each step of the four envs
        "policy_kwargs": {"net_arch": [128, 128]},
    },
}
PRACTICAL_CONFIGS = {
    method: PeerConfig(4, 1 if method == "recurrent-ppo" else 4, True, arguments)
    for method, arguments in _PRACTICAL_ARGUMENTS.items()
}


def select_config(job: Job, task: Task) -> PeerConfig:
    """RecurrentPPO has settings for `.pomdp` files, which it keeps in every suite."""
    method, is_recurrent = job.method, job.method == "recurrent-ppo"
    is_practical = job.suite in ("practical", "held-out") and not (is_recurrent and task.model is not None)
    if is_practical or method == "stacked-sac":
        return PRACTICAL_CONFIGS[method]
    # A Gaussian's entropy is unbounded, so a bonus for it only widens the policy.
    entropy_weight = 0 if task.actions.continuous else 0.05
    discount = task.discount or DEFAULT_DISCOUNT
    general = PPOSettings(
        16, 32 if is_recurrent else 8, False, 50, 400, 8, discount, 0.7, entropy_weight, 3e-3
    )
    settings = TUNED_SETTINGS.get((method, job.problem.name), general)
    return settings.create_config(method, isinstance(task.observations.space, Box))


def build_model(method: str, factory: Callable[[], gymnasium.Env], config: PeerConfig, seed: int) -> Any:
    envs: VecEnv = DummyVecEnv([lambda: AppendLastAction(factory())] * config.num_envs)
    if config.frame_count > 1:
        envs = VecFrameStack(envs, config.frame_count)
    # Outermost, because SAC's replay buffer stores the observations that `VecNormalize` receives.
    discount = config.arguments.get("gamma", DEFAULT_DISCOUNT)
    envs = VecNormalize(envs, norm_obs=config.normalize_observations, gamma=discount)
    algorithm, policy = _ALGORITHMS[method]
    return algorithm(policy, envs, seed=seed, device="cpu", **deepcopy(config.arguments))


class PeerState(NamedTuple):
    started: Tensor  # [B, 1]
    action: Tensor  # as `BatchedEnv` takes it
    last_action: np.ndarray  # as `AppendLastAction` encodes it
    frames: np.ndarray  # the policy's input before normalization
    lstm_state: Any


class PeerAgent:
    """A peer's policy behind the interface of `Agent`. It ignores action masks, as it does in training."""

    observe_reward = has_action_mask = False

    def __init__(self, model: Any, deterministic: bool = True) -> None:
        self.model, self.deterministic = model, deterministic
        self.normalizer, self.actions = model.get_vec_normalize_env(), ActionCodec(model.action_space)

    def initial_state(self, batch: int) -> PeerState:
        return PeerState(
            torch.zeros(batch, 1),
            torch.zeros(batch, self.actions.components),
            np.zeros((batch, gymnasium.spaces.flatdim(self.actions.space)), np.float32),
            np.zeros((batch, *self.model.observation_space.shape), np.float32),
            None,
        )

    def restart(self, state: PeerState, mask: Tensor) -> PeerState:
        return state._replace(started=state.started * ~mask[:, None])

    def forward(
        self, state: PeerState, observation: Tensor, reward: Tensor, action_mask: Tensor | None = None
    ) -> PeerState:
        started = state.started.numpy()
        frame = np.hstack([observation.numpy(), state.last_action * started])
        frames = np.hstack([state.frames[:, frame.shape[1] :] * started, frame], dtype=np.float32)
        action, lstm_state = self.model.predict(
            self.normalizer.normalize_obs(frames), state.lstm_state, started[:, 0] == 0, self.deterministic
        )
        action, space = action.reshape(len(frames), -1), self.actions.space
        if isinstance(space, Box):
            last_action, action = action, 2 * (action - space.low) / (space.high - space.low) - 1
        else:
            last_action = np.hstack(
                [
                    np.eye(count)[indices]
                    for count, indices in zip(self.actions.choices, action.T, strict=True)
                ]
            )
        return PeerState(
            torch.ones_like(state.started), torch.from_numpy(action), last_action, frames, lstm_state
        )


@cache
def _warm_up() -> None:
    """Triggers the libraries' lazy imports, which are not training time."""
    torch.set_num_threads(1)
    config = PeerConfig(1, 1, True, {"n_steps": 8, "batch_size": 8, "n_epochs": 1})
    build_model("recurrent-ppo", create_gym_factory(TIGER.env), config, 0).learn(1)


def run_job(job: Job) -> Record:
    """In the timed suite the peer is scored after every update, and stops when it first meets the target."""
    _warm_up()
    target = job.problem.target if job.is_timed else None
    factory = create_gym_factory(job.problem.env)
    curve: list[tuple[int, float, float]] = []
    with closing(Evaluator(job.problem, job.seed)) as evaluator:
        seconds, start_time = 0.0, time.process_time()
        model = build_model(job.method, factory, select_config(job, evaluator.env.task), job.seed)
        with closing(model.get_env()):
            while model.num_timesteps < job.budget:
                step_count = job.budget if target is None else 1
                model.learn(step_count, log_interval=None, reset_num_timesteps=not curve)
                seconds += time.process_time() - start_time
                score = evaluator.score_agent(PeerAgent(model))
                curve.append((model.num_timesteps, seconds, score))
                if target is not None and score >= target:
                    break
                start_time = time.process_time()
        if target is None:
            score = max(score, evaluator.score_agent(PeerAgent(model, deterministic=False)))
    return {"score": score, "steps": model.num_timesteps, "seconds": seconds, "curve": curve}
