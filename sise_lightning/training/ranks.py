"""The processes that train one agent, and what they exchange."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from tensordict import TensorDict
from torch import Tensor, nn

from sise_lightning.config.trainer import TrainerSettings
from sise_lightning.utils.errors import InputError

# Gloo also carries CUDA tensors, and ours are too small for NCCL's bandwidth to count.
BACKEND = "gloo"


def _pack_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Their bytes on the CPU, so that tensors of all dtypes take one exchange."""
    return torch.cat(
        [tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8) for tensor in tensors]
    ).cpu()


def _unpack_tensors(payload: Tensor, templates: Sequence[Tensor]) -> list[Tensor]:
    parts = zip(payload.split([template.nbytes for template in templates]), templates, strict=True)
    return [part.clone().view(template.dtype).view(template.shape) for part, template in parts]


class Ranks(NamedTuple):
    """This process among `size`. All of them must make each exchange together."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on this machine

    @property
    def is_global_zero(self) -> bool:
        return self.rank == 0

    def get_device(self, settings: TrainerSettings) -> torch.device:
        if settings.accelerator == "cpu":
            return torch.device("cpu")
        device_count, required_count = torch.cuda.device_count(), max(settings.devices, self.local_rank + 1)
        if device_count < required_count:
            raise InputError(
                f"trainer.accelerator 'gpu' needs {required_count} CUDA device(s), "
                f"and this PyTorch sees {device_count}."
            )
        return torch.device("cuda", self.local_rank)

    def broadcast[Value](self, value: Value) -> Value:
        """The leader's `value`. Its tensors must be on the CPU."""
        objects = [value]
        if self.size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's `value` for the leader; the others get only their own."""
        values = [value] * self.size
        if self.size > 1:
            dist.gather_object(value, values if self.is_global_zero else None)
        return values if self.is_global_zero else [value]

    def broadcast_int(self, value: int) -> int:
        """The leader's `value`, without the pickling and the second exchange of `broadcast`."""
        if self.size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.long)
        dist.broadcast(tensor, 0)
        return int(tensor)

    def gather_rollouts(self, rollout: TensorDict, device: torch.device) -> TensorDict:
        """For the leader, one rollout of all ranks' envs. The others get their own `rollout`."""
        if self.size == 1:
            return rollout
        keys, columns = zip(*rollout.items(include_nested=True, leaves_only=True, sort=True), strict=True)
        payload = _pack_tensors(columns)
        payloads = [torch.empty_like(payload) for _ in range(self.size)] if self.is_global_zero else None
        dist.gather(payload, payloads)
        if payloads is None:
            return rollout.to(device)
        parts = zip(*(_unpack_tensors(each, columns) for each in payloads), strict=True)
        merged = dict(zip(keys, map(torch.cat, parts), strict=True))
        return TensorDict(merged, [self.size * len(rollout), *rollout.shape[1:]]).to(device)

    def broadcast_weights(self, module: nn.Module) -> None:
        """Gives every rank the leader's parameters and buffers."""
        if self.size == 1:
            return
        weights = list(module.state_dict().values())
        dist.broadcast(payload := _pack_tensors(weights), 0)
        if not self.is_global_zero:
            for weight, value in zip(weights, _unpack_tensors(payload, weights), strict=True):
                weight.copy_(value)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its mean over the ranks, in one exchange."""
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def create_strategy(self, device: torch.device) -> Strategy:
        if self.size == 1:
            return SingleDeviceStrategy(device)
        return _UnwrappedDDP(self, device)


SINGLE_PROCESS = Ranks()


class _ExternalEnvironment(LightningEnvironment):
    """Tells Lightning that the processes are running, so that it does not start the program again."""

    creates_processes_externally = True
    main_address, main_port = "127.0.0.1", 0  # never used: the process group already exists

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.ranks.rank


class _UnwrappedDDP(DDPStrategy):
    """Each process is a node with one device.

    DistributedDataParallel expects one backward pass for each forward pass. A cycle has several, over
    changing sets of parameters, so `OptimizerStepper` averages the gradients itself. Callbacks run only on
    the leader, so the collective operations that they call are local.
    """

    def __init__(self, ranks: Ranks, device: torch.device) -> None:
        super().__init__(
            parallel_devices=[device],
            cluster_environment=_ExternalEnvironment(ranks),
            process_group_backend=BACKEND,
        )

    def configure_ddp(self) -> None:
        return

    def barrier(self, *_: Any, **__: Any) -> None:
        return

    def broadcast[Value](self, obj: Value, src: int = 0) -> Value:
        return obj

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        return decision
