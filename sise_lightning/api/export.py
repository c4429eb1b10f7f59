"""`export`: an agent as one ONNX step that carries its state in one tensor."""

import json
import logging
import math
import warnings
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space, Tuple
from torch import Tensor, nn

from sise_lightning.agent import Agent, AgentState
from sise_lightning.envs.space_data import space_to_data
from sise_lightning.envs.spaces import get_subspaces
from sise_lightning.runs.run import ONNX_MODEL, Run, as_run
from sise_lightning.runs.storage import write_atomically
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.isolation import isolate_torch_state

OPSET = 18
OUTPUTS = ["action", "next_state"]


def _list_action_leaves(space: Space) -> list[Any]:
    if not isinstance(space, Dict | Tuple):
        return [space]
    return [leaf for _, subspace in get_subspaces(space) for leaf in _list_action_leaves(subspace)]


class _ActionDecoder(nn.Module):
    """Converts action rows to values of the space. A `Dict` or `Tuple` gives its parts in order."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        leaves = _list_action_leaves(space)
        self.shape = (sum(math.prod(leaf.shape) for leaf in leaves),) if space.shape is None else space.shape
        entries: list[tuple[bool, Any, Any]] = []  # whether each is continuous, and its bounds
        for leaf in leaves:
            if isinstance(leaf, Box):
                entries += zip(repeat(True), leaf.low.ravel().tolist(), leaf.high.ravel().tolist())
            else:
                starts = np.broadcast_to(getattr(leaf, "start", 0), leaf.shape).ravel().tolist()
                entries += [(False, start, start) for start in starts]
        is_continuous, low, high = zip(*entries, strict=True)
        self.is_continuous = torch.tensor(is_continuous)
        # The agent's rows hold all discrete components first.
        self.columns = self.is_continuous.int().argsort(stable=True).argsort()
        # Beside continuous parts, a choice needs a floating-point type that holds its integer type exactly.
        dtype = np.result_type(*(leaf.dtype for leaf in leaves)) if any(is_continuous) else np.int64
        self.dtype = torch.from_numpy(np.zeros(0, dtype)).dtype
        bounds_dtype = torch.float64 if self.dtype.is_floating_point else torch.int64
        self.low, self.high = torch.tensor([low, high], dtype=bounds_dtype)

    def forward(self, action: Tensor) -> Tensor:
        action, low, high = action[:, self.columns].to(self.low.dtype), self.low, self.high
        values = action + low
        if self.dtype.is_floating_point:
            scaled = (high / 2 + low / 2 + (high / 2 - low / 2) * action).maximum(low).minimum(high)
            values = torch.where(self.is_continuous, scaled, values)
        return values.to(self.dtype).reshape(-1, *self.shape)


class _Step(nn.Module):
    """The state is an `AgentState`'s parts side by side. A row of zeros begins an episode."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, self.initial = agent, agent.initial_state()
        self.widths = [part.shape[1] for part in self.initial]
        self.decoder = _ActionDecoder(agent.action_space)

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        reward: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        parts = zip(state.split(self.widths, 1), self.initial, strict=True)
        before = AgentState(*(part.to(like.dtype) for part, like in parts))
        before = before._replace(memory=torch.where(before.started > 0, before.memory, self.initial.memory))
        reward = before.started if reward is None else reward[:, None]
        after = self.agent.forward(before, observation, reward, action_mask)
        return self.decoder(after.action), torch.cat([part.to(state.dtype) for part in after], 1)


def _convert_to_onnx(agent: Agent) -> Any:
    step, dtype = _Step(agent).eval(), agent.observations.dtype
    inputs = {
        "observation": torch.zeros(2, agent.observations.size, dtype=dtype),
        "state": torch.zeros(2, sum(step.widths), dtype=dtype),
    }
    if agent.observe_reward:
        inputs["reward"] = torch.zeros(2)
    if agent.has_action_mask:
        inputs["action_mask"] = torch.ones(2, sum(agent.actions.choices), dtype=torch.bool)
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                step,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=OUTPUTS,
                dynamic_shapes={name: {0: "batch"} for name in inputs},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    for name in ("observation_space", "action_space"):
        # JSON has no infinite numbers, so such bounds become the strings "Infinity" and "-Infinity".
        data = json.loads(json.dumps(space_to_data(getattr(agent, name))), parse_constant=str)
        program.model.metadata_props[name] = json.dumps(data, allow_nan=False)
    return program.model_proto


def _describe_tensors(values: Any) -> dict[str, Any]:
    from onnx.helper import tensor_dtype_to_np_dtype

    return {
        value.name: {
            "dtype": tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            "shape": [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim],
        }
        for value in values
    }


@isolate_torch_state()
def export(run: str | Path | Run, out: str | Path | None = None, **part_classes: type) -> dict[str, Any]:
    """Writes `out`, by default `agent.onnx` in the run. Returns its `file`, `inputs` and `outputs`."""
    run = as_run(run, **part_classes)
    path = run.path / ONNX_MODEL if out is None else Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The exported file's name must end in .onnx, and '{path}' does not.")
    if not path.parent.is_dir():
        raise InputError(f"There is no directory '{path.parent}' to write '{path.name}' in.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("export needs onnx and onnxscript, which this package's extra [export] installs.")
    model = _convert_to_onnx(run.agent)
    write_atomically(path, model.SerializeToString())
    return {
        "file": str(path),
        "inputs": _describe_tensors(model.graph.input),
        "outputs": _describe_tensors(model.graph.output),
    }
