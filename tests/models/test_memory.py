import pytest
import torch
from torch.nn.functional import pad

from sise_lightning.config.papers import EchoStateSettings, RecurrentSettings
from sise_lightning.functional.reservoir import reservoir_scan
from sise_lightning.models.echo_state import EchoState
from sise_lightning.models.memory import NoMemory
from sise_lightning.models.recurrent import Recurrent
from sise_lightning.models.reservoir import Reservoir
from sise_lightning.models.window import Window

INPUT_SIZE = 4


def create_reservoir(delays=3, traces=2):
    reservoir = Reservoir(INPUT_SIZE, 6, delays, traces)
    with torch.no_grad():
        for parameter in reservoir.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    reservoir.constrain()
    return reservoir


MEMORY_FACTORIES = {
    "reservoir": create_reservoir,
    "reservoir-without-delays": lambda: create_reservoir(delays=0, traces=0),
    "none": lambda: NoMemory(2),
    "window": lambda: Window(INPUT_SIZE, 3),
    "echo-state": lambda: EchoState(3, EchoStateSettings(units=5, first_mean=0.5)),
    "gru": lambda: Recurrent(3, RecurrentSettings(cell="gru")),
    "lstm": lambda: Recurrent(3, RecurrentSettings(cell="lstm")),
}


def step_memory(memory, state, inputs, is_init):
    states = []
    for step_inputs, is_reset in zip(inputs, is_init, strict=True):
        initial_state = memory.initial_state(len(state), state.device)
        state = memory(torch.where(is_reset, initial_state, state), step_inputs)
        states.append(state)
    return torch.stack(states)


@pytest.mark.parametrize("reset_probability", [0, 0.3])
@pytest.mark.parametrize("kind", MEMORY_FACTORIES)
def test_unrolling_from_the_stored_columns_equals_stepping(kind, reset_probability):
    torch.manual_seed(0)
    memory = MEMORY_FACTORIES[kind]()
    state, inputs = torch.randn(5, memory.state_size), torch.randn(12, 5, INPUT_SIZE)
    is_init = torch.rand(12, 5, 1) < reset_probability
    stored_state = pad(state[:, : memory.recurrent_size], (0, memory.state_size - memory.recurrent_size))
    states = memory.unroll(stored_state, inputs, is_init if reset_probability else None)
    torch.testing.assert_close(states, step_memory(memory, state, inputs, is_init))


def test_reservoir_gradients_of_unrolling_equal_those_of_stepping():
    torch.manual_seed(0)
    memory, inputs, is_init = create_reservoir(), torch.randn(9, 3, INPUT_SIZE), torch.rand(9, 3, 1) < 0.2
    state, weights = torch.zeros(3, memory.state_size), torch.randn(9, 3, memory.state_size)
    gradients, expected = (
        torch.autograd.grad((states * weights).sum(), list(memory.parameters()))
        for states in (memory.unroll(state, inputs, is_init), step_memory(memory, state, inputs, is_init))
    )
    torch.testing.assert_close(gradients, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
def test_scan_gradients_with_resets_match_finite_differences(activation):
    torch.manual_seed(0)
    arguments = [torch.randn(2, 3), torch.randn(4, 2, 3), torch.rand(4, 2, 3), torch.randn(3, 3)]
    keep = torch.tensor([[1, 0], [1, 1], [0, 1], [1, 1]]).double()[..., None]
    assert torch.autograd.gradcheck(
        lambda *tensors: reservoir_scan(*tensors, activation, keep),
        [argument.double().requires_grad_() for argument in arguments],
    )


def test_untrained_trace_unit_holds_a_cue():
    torch.manual_seed(0)
    memory, inputs = Reservoir(INPUT_SIZE, 6, 1, 2), torch.zeros(30, 2, INPUT_SIZE)
    inputs[0, :, 0] = torch.tensor([1.0, -1.0])
    last_state = memory.unroll(torch.zeros(2, memory.state_size), inputs)[-1]
    assert last_state[0, 0] > 0.5 and last_state[1, 0] < -0.5
