"""A rough estimate of the memory that training needs, to refuse settings that are far too large."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sise_lightning.config.schema import Config
from sise_lightning.data.replay_buffer import ReplayBuffer
from sise_lightning.envs.simulator import Task
from sise_lightning.runs.agent_builder import build_agent
from sise_lightning.training.builders import build_losses, get_hidden_size
from sise_lightning.training.round_plan import plan_rounds
from sise_lightning.utils.errors import InputError

GIGABYTE = 1e9
LIBRARY_BYTES = 0.4 * GIGABYTE  # of each process, before it trains
WEIGHT_COPIES = 12  # with gradients, Adam's moments, and the checkpoints held and being written
BUFFER_COPIES = 3  # with two checkpoints
ACTIVATION_COPIES = 12  # of a batch's states, in the forward and backward passes
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
AGENT_SETTINGS, LOSS_SETTINGS = "the memory's size or control.hidden", "objective.rank or control.hidden"


def get_available_bytes(device: torch.device) -> float:
    """All of the device's memory, or of the container's. What other programs hold may be freed later."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):  # not available on Windows
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _check_bytes(required_bytes: float, available_bytes: float, setting_names: str) -> None:
    if required_bytes > available_bytes:
        raise InputError(
            f"These settings need about {required_bytes / GIGABYTE:,.1f} GB of memory, and there are "
            f"{available_bytes / GIGABYTE:,.1f} GB. Lower {setting_names}."
        )


class _AllocationLimit(TorchFunctionMode):
    """Refuses a model under construction before it allocates weights that could not be trained."""

    def __init__(self, available_bytes: float, setting_names: str) -> None:
        super().__init__()
        self.available_bytes, self.setting_names = available_bytes, setting_names

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.randn):
            size = torch.empty(*args or [kwargs["size"]], device="meta").nbytes
            _check_bytes(WEIGHT_COPIES * size, self.available_bytes, self.setting_names)
        return func(*args, **kwargs or {})


def _count_bytes(*modules: nn.Module) -> int:
    container = nn.ModuleList(modules)
    return sum(tensor.nbytes for tensor in (*container.parameters(), *container.buffers()))


def estimate_memory(config: Config, task: Task, available_bytes: float = float("inf")) -> Counter[str]:
    """Bytes of the leader's largest arrays, by the settings that size them."""
    assert config.num_envs is not None
    with torch.random.fork_rng(devices=[]):
        with _AllocationLimit(available_bytes, AGENT_SETTINGS):
            agent = build_agent(config, task.observations, task.actions, task.has_action_mask)
        with _AllocationLimit(available_bytes, LOSS_SETTINGS):
            losses = build_losses(config, agent)
    estimate = Counter({AGENT_SETTINGS: WEIGHT_COPIES * _count_bytes(agent)})
    estimate[LOSS_SETTINGS] = WEIGHT_COPIES * _count_bytes(agent, *losses) - estimate[AGENT_SETTINGS]
    num_envs, objective = config.num_envs * config.trainer.ranks, config.objective
    row_bytes = (
        4 * ACTIVATION_COPIES * (agent.memory.state_size + agent.encoder.size + get_hidden_size(config))
    )
    if config.schedule.kind == "interleaved":
        buffer = ReplayBuffer(task, agent.memory.recurrent_size, num_envs, config.steps, "meta")
        estimate["num_envs, or the memory's size"] = BUFFER_COPIES * buffer.nbytes + num_envs * row_bytes
        estimate[AGENT_SETTINGS] += buffer.batch_size * row_bytes
        if objective.kind == "kernel-density":
            estimate[LOSS_SETTINGS] += 4 * ACTIVATION_COPIES * buffer.batch_size * objective.rank
        return estimate
    rounds = plan_rounds(config, num_envs)
    estimate["schedule.batch"] = max(plan.length for plan in rounds) * num_envs * row_bytes
    if objective.kind == "scalar-density":
        anchor_count = max(plan.length for plan in rounds if plan.fits) * config.num_envs
        kernel_bytes = 4 * min(objective.queries, anchor_count) * anchor_count
        estimate["objective.queries or schedule.anchors"] = ACTIVATION_COPIES * kernel_bytes
    return estimate


def check_memory_limit(config: Config, task: Task, device: torch.device) -> None:
    available_bytes = get_available_bytes(device)
    estimate = estimate_memory(config, task, available_bytes)
    if device.type == "cpu":
        estimate["trainer.devices"] = round(LIBRARY_BYTES * config.trainer.devices)
    _check_bytes(estimate.total(), available_bytes, estimate.most_common(1)[0][0])


@contextmanager
def wrap_memory_errors() -> Iterator[None]:
    """For what the estimate missed. On a CPU, PyTorch reports it as a plain RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise InputError(
                "Training ran out of memory. Lower num_envs, or the sizes of its parts."
            ) from error
        raise
