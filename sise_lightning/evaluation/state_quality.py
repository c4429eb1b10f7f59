"""Records a trace, and takes every measurement of the information state that applies to the task."""

from typing import Any

import torch

from sise_lightning.agent import Agent
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.belief_comparison import compare_with_belief
from sise_lightning.evaluation.information import measure_prediction, measure_retention
from sise_lightning.evaluation.rollout import prepare_env
from sise_lightning.evaluation.traces import HELD_OUT_INTERVAL, record_trace
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.seeds import Stream, seed_sequence

STEP_COUNT, MIN_STEP_COUNT, MAX_TRACE_SIZE = 6000, 300, 2**23
MIN_SEQUENCE_COUNT, MAX_SEQUENCE_LENGTH = 24, 100
RECORDING_TIMEOUT = 5.0


def measure_state(agent: Agent, env: BatchedEnv, discount: float, seed: int) -> dict[str, Any]:
    """Tables as lists of rows, `notes` on what was not measured, and `simulator_steps`. `env` stays open."""
    task, memory = env.task, agent.initial_state().memory
    step_count = min(STEP_COUNT, MAX_TRACE_SIZE // max(agent.observations.size, memory.shape[1]))
    if step_count < MIN_STEP_COUNT:
        note = (
            f"Not measured: the state or observation has over {MAX_TRACE_SIZE // MIN_STEP_COUNT:,} numbers."
        )
        return {"notes": [note], "simulator_steps": 0}
    length = min(task.step_limit or MAX_SEQUENCE_LENGTH, MAX_SEQUENCE_LENGTH)
    sequence_count = MIN_SEQUENCE_COUNT
    if task.model is not None:  # the exact belief is replayed from a reset, so a sequence is one episode
        sequence_count = max(sequence_count, step_count // length)
    env_seed = seed_sequence(seed, Stream.EVALUATION_ENVS)
    env = prepare_env(env, sequence_count, env_seed, task.step_limit, memory.device)
    sequence_count = -(-sequence_count // env.num_envs) * env.num_envs
    length = min(step_count // sequence_count, length if task.model else step_count) or 1

    first_step_count, generator = env.step_count, torch.Generator().manual_seed(seed % 2**63)
    trace = record_trace(agent, env, sequence_count, length, RECORDING_TIMEOUT, generator)
    results: dict[str, Any] = {"notes": [], "simulator_steps": env.step_count - first_step_count}
    if trace.step_count.size < MIN_STEP_COUNT // 2 or trace.step_count.shape[1] < HELD_OUT_INTERVAL:
        note = f"Not measured: the env gave only {trace.step_count.size} steps in {RECORDING_TIMEOUT:g} s."
        return results | {"notes": [note]}
    results |= {"steps": trace.step_count.size, **measure_prediction(trace, agent)}
    results["retention"] = measure_retention(trace)
    if task.model is not None:
        try:
            results |= compare_with_belief(trace, agent, task.model, discount)
        except InputError as error:
            results["notes"] = [f"No comparison with the exact belief: {str(error).removesuffix('.')}."]
    return results
