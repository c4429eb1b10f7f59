"""The constants of the default learner. `docs/method.md` explains each mechanism."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LearnerConstants:
    """Those that a setting overrides are its default. N is the number of transitions collected so far."""

    units: int = 32
    """Units of the reservoir."""
    delays: int = 4
    """Earlier inputs in the delay line, as far as they fit in `hidden_size` columns per two delays."""
    traces: int = 8
    """Units that start as slow traces of one observation column each."""
    hidden_size: int = 64
    """Width of the networks for one discrete action. It grows with the input and action sizes."""
    slice_length: int = 32
    batch_size: int = 1024
    """Transitions in a cycle's batch of slices."""
    cycle_rate: float = 3.0
    """Cycles per square root of the budget for networks of `hidden_size`. Wider ones take more."""
    warmup_share: float = 0.03
    """The share of the budget that takes uniform random actions before the first update."""

    fitting_learning_rate: float = 0.02
    key_size: int = 8
    bin_count: int = 12
    anchor_count: int = 128
    """Transitions among which one kernel density is estimated."""
    memory_prior: float = 10.0
    """The L2 penalty on the memory's weights is this over N, where that on the density's is 1 over N."""
    group_cost: float = 60.0
    """The most that the group lasso charges for a group of the memory's weights of norm 1, in nats."""
    state_noise: float = 0.75
    """The amplitude of the noise on the units while they are fitted. It halves at N = `model_samples`."""

    control_learning_rate: float = 2e-3
    minibatch_count: int = 4
    target_rate: float = 0.3
    trace_decay: float = 0.8
    """λ."""
    action_gap: float = 0.65
    """The share of an action's advantage that is added to its target (advantage learning)."""
    horizon_rate: float = 0.5
    """The horizon 1 / (1 - discount) grows to this multiple of √N."""
    entropy_targets: tuple[float, float] = (0.2, -1.0)
    """Per continuous dimension, at the start and at the end of the budget."""
    model_samples: int = 20_000
    """The N at which model transitions and real ones have equal weight."""
    model_depth: int = 4
    """The mean length of a model rollout."""

    novelty_bonus: float = 1.0
    """In standard deviations of the reward. It fades during the middle of the budget."""
    epsilon_range: tuple[float, float] = (0.005, 0.7)
    temperature_range: tuple[float, float] = (0.02, 1.5)
    """In units of the typical magnitude of a reward."""
    hold_probability: float = 0.8
    """In every second episode, the probability that a random action is repeated."""

    validation_share: float = 0.2
    """The most of the budget that validation episodes take. They also enter the replay buffer."""
    z_threshold: float = 2.0
    """Standard errors by which an earlier agent must beat a later one to be kept."""


CONSTANTS = LearnerConstants()
