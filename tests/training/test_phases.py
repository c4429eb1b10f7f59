"""The three LightningModules under a stock `Trainer`, and what a CUDA graph needs of the default losses."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from envs.toy_envs import open_env
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from lightning.pytorch import Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training.helpers import NoiseEnv, create_agent

from sise_lightning.data.collector import RolloutCollector
from sise_lightning.data.replay_buffer import ReplayBuffer
from sise_lightning.losses.base import Progress
from sise_lightning.training.builders import build_losses
from sise_lightning.training.phases import ActorCriticModule, FittingModule
from sise_lightning.training.sise_module import SISEModule

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
ENVS = {
    "discrete-with-model": "tiger",
    "continuous": partial(NoiseEnv, Box(-1, 1, (2,))),
    "multi-component": partial(NoiseEnv, MultiDiscrete([2, 4]), MultiDiscrete([2, 3])),
    "mixed": partial(NoiseEnv, Dict(choice=Discrete(3), value=Box(-1, 1, (1,))), Discrete(3)),
    "masked": partial(NoiseEnv, has_mask=True),
}


def create_phases(source):
    """An agent, its two phases, and a buffer of random transitions."""
    env = open_env(source, num_envs=4)
    config, agent = create_agent(env)
    collector = RolloutCollector(env, agent, lambda states, mask: agent.actions.sample(len(states), mask), 4)
    buffer = ReplayBuffer(env.task, agent.memory.recurrent_size, 4, 400)
    buffer.extend(collector.rollout(100))
    objective, controller = build_losses(config, agent)
    return agent, FittingModule(objective), ActorCriticModule(controller), buffer


def create_trainer(max_steps, **options):
    quiet_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(
        accelerator="cpu", max_steps=max_steps, enable_model_summary=False, **quiet_options, **options
    )


def has_changed(module, original):
    pairs = zip(module.parameters(), original.parameters(), strict=True)
    return any(not torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("trains_memory", [True, False], ids=["fitting", "actor-critic"])
def test_each_phase_trains_alone(trains_memory, precision):
    agent, fitting, actor_critic, buffer = create_phases("tiger")
    original, trainer = deepcopy(agent), create_trainer(4, precision=precision)
    trainer.fit(fitting if trains_memory else actor_critic, (buffer.sample() for _ in range(100)))
    assert trainer.global_step == 4
    assert trainer.callback_metrics["kernel_loss" if trains_memory else "critic_loss"].isfinite()
    assert has_changed(agent.memory, original.memory) == trains_memory
    assert has_changed(agent.policy, original.policy) != trains_memory


def test_sise_module_trains_until_the_budget_is_spent():
    env = open_env("tiger", num_envs=4)
    module = SISEModule(create_agent(env, steps=1000, control={"effort": 0.05})[0], env)
    original, trainer = deepcopy(module.agent), create_trainer(100)
    trainer.fit(module)
    assert trainer.global_step == module.schedule.cycle_count and env.step_count == 1000
    assert has_changed(module.agent.memory, original.memory) and has_changed(
        module.agent.policy, original.policy
    )


class OperationRecorder(TorchDispatchMode):
    """Records each operation with its shapes, and rejects those that synchronize a GPU with the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("index", "index_put_", "index_put", "_index_put_impl_"):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), f"{func} by a mask"
        else:
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}, func
        assert func.overloadpacket.__name__ not in ("_linalg_check_errors", "multinomial"), func
        result = func(*args, **kwargs or {})
        shapes = [leaf.shape for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        scalars = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float)]
        self.operations.append((func, shapes, scalars))
        return result


@pytest.mark.parametrize("name", ENVS)
def test_update_repeats_the_same_operations_without_host_synchronization(name):
    _, fitting, actor_critic, buffer = create_phases(ENVS[name])
    recordings = []
    for phase in (fitting, actor_critic):
        assert phase.loss.is_capturable
        phase.configure_optimizers()
    # The first update creates the optimizers' states.
    for progress in (
        Progress(0.1, 400, 7, False),
        Progress(0.2, 500, 9, False),
        Progress(0.9, 10**5, 99, True),
    ):
        batch = buffer.sample()
        for phase in (fitting, actor_critic):
            phase.loss.set_progress(progress)
        with OperationRecorder() as recorder:
            actor_critic.training_step(fitting.training_step(batch)["batch"])
        recordings.append(recorder.operations)
    assert recordings[1] == recordings[2]
