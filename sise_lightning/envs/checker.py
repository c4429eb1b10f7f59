"""Steps an env and lists everything that would break or mislead training."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from torchrl.envs import EnvBase, check_env_specs

from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.envs.builders import create_env, is_user_instance
from sise_lightning.envs.errors import close_env
from sise_lightning.envs.registry import make_env
from sise_lightning.envs.simulator import find_declaration_errors
from sise_lightning.envs.sources import resolve_env
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec, get_subspaces
from sise_lightning.envs.torchrl_envs import unwrap_gym_wrapper
from sise_lightning.envs.validation import (
    check_reward,
    get_mask_method,
    read_mask,
    to_scalar,
    unpack_reset,
    unpack_step,
)
from sise_lightning.envs.wrappers import get_action_space, get_declarations, get_space
from sise_lightning.utils.errors import UserCodeError, describe_error

STEP_COUNT = 2000
# A slow env gets fewer steps: each of the few passes over it stops after this long.
_PASS_TIMEOUT_SECONDS = 5.0
_COMPARED_STEP_COUNT = 100
_MAX_EPISODE_LENGTH = 20_000

_FIXES = {
    "make": "Let the callable need no arguments and return a Gymnasium env, a TorchRL env or a FinitePOMDP.",
    "observation space": "Set observation_space to a supported space, or convert it with a wrapper.",
    "action space": "Set action_space to Discrete, MultiDiscrete, MultiBinary or a bounded Box of floats, "
    "alone or inside Dict and Tuple.",
    "metadata": "Correct that entry of the env's metadata.",
    "reset": "Define reset(self, *, seed=None, options=None) and return (observation, {}).",
    "step": "Accept all of action_space and return (observation, reward, terminated, truncated, {}).",
    "observation": "Return finite numbers with the keys, shape and range of observation_space.",
    "bounds": "Widen the Box, or clip the observation.",
    "reward": "Return the reward as one finite float.",
    "flag": "Return terminated and truncated as bools.",
    "mask": "Give a flag for each option of action_space, with a legal option in every component.",
    "specs": "Make the specs describe what _reset and _step return.",
    "batch": "Correct what the message names; training would stop there.",
    "seed": "Call super().reset(seed=seed), draw from self.np_random, and keep state on the instance. "
    "In a TorchRL env, seed a generator of its own in _set_seed.",
    "endless": "Declare metadata['step_limit'], or train with --step_limit.",
}


class Fault(NamedTuple):
    problem: str
    fix: str


class _Findings:
    """The first fault of each kind, since an env tends to repeat itself on every step."""

    def __init__(self) -> None:
        self.faults: dict[tuple[str, str], Fault] = {}

    def add(self, kind: str, problem: str, detail: str = "") -> None:
        self.faults.setdefault((kind, detail), Fault(problem, _FIXES[kind]))

    @contextmanager
    def record_errors(self, kind: str, prefix: str = "", detail: str = "") -> Iterator[None]:
        """Records an exception and goes on after the block."""
        try:
            yield
        except Exception as error:
            self.add(kind, prefix + describe_error(error), detail)

    def blocks_training(self) -> bool:
        return any(kind != "bounds" for kind, _ in self.faults)


def check_env(env: Any, args: dict[str, Any] | None = None) -> list[Fault]:
    """Every fault found in `env`. An ENV that names nothing raises `InputError`."""
    findings = _Findings()
    instance = None
    try:
        factory = resolve_env(env, args)
    except UserCodeError as error:
        return [Fault(str(error), "Correct the module, or install what it imports.")]
    captured_objects = factory.list_captured_objects()
    with findings.record_errors("make"):
        instance = create_env(factory)
    if isinstance(instance, gymnasium.Env):
        _check_gymnasium(instance, findings)
    elif isinstance(instance, EnvBase) and unwrap_gym_wrapper(instance) is None:
        with findings.record_errors("specs"):
            check_env_specs(instance)
    if not is_user_instance(instance, captured_objects):
        close_env(instance)
    if not findings.blocks_training():
        with findings.record_errors("batch"):
            _check_batched(env, args, findings)
    return list(findings.faults.values())


def _check_gymnasium(env: gymnasium.Env, findings: _Findings) -> None:
    """Calls the env directly, so that one fault does not hide the next."""
    observations = actions = None
    with findings.record_errors("observation space"):
        observations = ObservationCodec(get_space(env, "observation_space"))
    with findings.record_errors("action space"):
        actions = ActionCodec(get_action_space(env))
    for message in find_declaration_errors(get_declarations(env)):
        findings.add("metadata", message, message)
    generator, get_mask = torch.Generator().manual_seed(0), get_mask_method(env)

    def check_observation(observation: Any, prefix: str) -> None:
        if observations:
            with findings.record_errors("observation", prefix, detail=prefix[:5]):
                observations.encode(observation)
                for path in _find_out_of_bounds(observations.space, observation, "observation"):
                    findings.add("bounds", f"{prefix}The {path} is outside its Box.", path)

    def reset_env(**kwargs: Any) -> Any:
        result = env.reset(**kwargs)
        with findings.record_errors("reset"):
            observation, info = unpack_reset(result)
            check_observation(observation, "Reset: ")
            return info

    def sample_action(info: Any, prefix: str) -> Any:
        if actions is None:
            return env.action_space.sample()
        mask = None
        with findings.record_errors("mask", prefix):
            if actions.choices and (raw_mask := read_mask(info, get_mask)) is not None:
                mask = torch.from_numpy(actions.encode_mask(raw_mask))[None]
        return actions.decode(actions.sample(1, mask, generator)[0].numpy())

    with findings.record_errors("reset"):
        try:
            info = reset_env(seed=0)
        except TypeError as error:
            findings.add("reset", f"reset(seed=0) fails: {describe_error(error)}", "seed")
            info = reset_env()
        if not isinstance(getattr(env, "action_space", None), gymnasium.Space):
            return
        for step_number in _count_steps(STEP_COUNT):
            prefix, is_done = f"Step {step_number}: ", True
            with findings.record_errors("step", prefix):
                observation, reward, *flags, info = unpack_step(env.step(sample_action(info, prefix)))
                check_observation(observation, prefix)
                with findings.record_errors("reward", prefix):
                    check_reward(to_scalar("reward", reward))
                with findings.record_errors("flag", prefix):
                    is_done = any(
                        list(map(to_scalar, ("terminated flag", "truncated flag"), flags, strict=True))
                    )
            if is_done:
                info = reset_env()


def _check_batched(env: Any, args: dict[str, Any] | None, findings: _Findings) -> None:
    """Uses the trainer's own adapter: first the same seed twice, then a longer rollout."""
    rollouts = []
    for _ in range(2):
        with closing(make_env(env, 1, np.random.SeedSequence(0), args=args)) as batch:
            rollouts.append([record for record, _ in _run_random_policy(batch, _COMPARED_STEP_COUNT)])
    if not all(map(torch.equal, *rollouts, strict=False)):
        findings.add("seed", "The same seed and actions gave different episodes.")
    with closing(make_env(env, 1, np.random.SeedSequence(1), args=args)) as batch:
        has_ended, step_count = batch.task.step_limit is not None, 0
        for step_count, (_, is_done) in enumerate(_run_random_policy(batch, _MAX_EPISODE_LENGTH)):
            has_ended = has_ended or is_done
            if has_ended and step_count >= STEP_COUNT:
                break
    if not has_ended:
        findings.add(
            "endless", f"No episode ended in {step_count:,} random steps, and no step limit is declared."
        )


def _run_random_policy(batch: BatchedEnv, step_count: int) -> Iterator[tuple[torch.Tensor, bool]]:
    """Each step's results as one tensor, and whether an episode ended."""
    generator = torch.Generator().manual_seed(0)
    yield batch.restart(), False
    for _ in _count_steps(step_count):
        step = batch.advance(batch.task.actions.sample(batch.num_envs, batch.action_mask, generator))
        done = step.terminated | step.truncated
        yield torch.column_stack([step.observation, step.reward, done, batch.restart(done)]), bool(done.any())


def _count_steps(max_count: int) -> Iterator[int]:
    deadline = time.monotonic() + _PASS_TIMEOUT_SECONDS
    for step_number in range(1, max_count + 1):
        yield step_number
        if time.monotonic() > deadline:
            return


def _find_out_of_bounds(space: gymnasium.Space, value: Any, path: str) -> Iterator[str]:
    if isinstance(space, Dict | Tuple):
        for key, subspace in get_subspaces(space):
            yield from _find_out_of_bounds(subspace, value[key], f"{path}[{key!r}]")
    elif isinstance(space, Box):
        array = np.asarray(value).astype(space.dtype if space.low.dtype.kind == "f" else float)
        if (array < space.low).any() or (array > space.high).any():
            yield path
