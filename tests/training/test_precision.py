import pytest
import torch
from torch.nn.functional import linear
from training.helpers import PRESETS, fit, fit_and_interrupt, read_checkpoint, resume

from sise_lightning.data.collector import RolloutCollector
from sise_lightning.training.optimization import OptimizerStepper

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
AUTOCAST_DTYPES = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def train_and_check(directory, env, preset, accelerator, precision, monkeypatch):
    contexts, rollout = set(), RolloutCollector.rollout

    def record_context(self, *arguments, **options):
        result = rollout(self, *arguments, **options)
        device = result["observation"].device.type
        autocast_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        contexts.add((device, autocast_dtype, self.state.memory.dtype))
        return result

    monkeypatch.setattr(RolloutCollector, "rollout", record_context)
    run = fit(directory, env, preset, trainer={"accelerator": accelerator, "precision": precision})
    assert contexts == {
        ("cpu" if accelerator == "cpu" else "cuda", AUTOCAST_DTYPES[precision], torch.float32)
    }
    for optimizer in (each for phase in read_checkpoint(run)["optimizers"] for each in phase["optimizers"]):
        assert optimizer["state"] and all(state["step"] > 0 for state in optimizer["state"].values())
    assert {weight.dtype for weight in run.agent.parameters()} == {torch.float32}


@pytest.mark.parametrize(("env", "precision"), [("tiger", "bf16-mixed"), ("light-dark", "16-mixed")])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_in_mixed_precision(env, precision, preset, tmp_path, monkeypatch):
    train_and_check(tmp_path, env, preset, "cpu", precision, monkeypatch)


@needs_cuda
@pytest.mark.parametrize("precision", AUTOCAST_DTYPES)
@pytest.mark.parametrize("env", ["tiger", "light-dark"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_on_a_gpu(env, precision, preset, tmp_path, monkeypatch):
    train_and_check(tmp_path, env, preset, "gpu", precision, monkeypatch)


@needs_cuda
@pytest.mark.parametrize(("first", "second"), [("gpu", "gpu"), ("gpu", "cpu"), ("cpu", "gpu")])
def test_run_continues_on_another_device(first, second, tmp_path):
    directory = fit_and_interrupt(tmp_path / "run", "cartpole", None, trainer={"accelerator": first})
    assert resume(directory, trainer={"accelerator": second}).summary["steps"] == 1000


def step_in_float16(factor, scaled_device_type):
    """The weight after one step of rate 1 on the loss `factor` × weight, from 0."""
    weight = torch.zeros(1, 1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1.0)
    step_optimizer = OptimizerStepper([optimizer], scaled_device_type)
    with torch.autocast("cpu", torch.float16):
        step_optimizer(optimizer, linear(torch.ones(1, 1), weight).float().sum() * factor)
    return weight.item()


def test_loss_scaling_saves_small_gradients_and_skips_overflows():
    assert step_in_float16(2**-28, None) == 0 and step_in_float16(2**-28, "cpu") == -(2**-28)
    assert step_in_float16(2**20, None) == -torch.inf and step_in_float16(2**20, "cpu") == 0
