"""Separates a user's env from the trainer's process-wide state: autocast, default dtype and generators."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from sise_lightning.utils.isolation import restore_caller_dtype, use_default_dtype

_SMALL_BIT_GENERATOR = np.random.SFC64(0)


class NumericContext:
    """Calls functions outside autocast, with the default dtype that the user had set at construction."""

    def __init__(self) -> None:
        with restore_caller_dtype():
            self._dtype = torch.get_default_dtype()

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        is_autocast_enabled = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if not is_autocast_enabled and torch.get_default_dtype() == self._dtype:
            return function(*args)  # entering the contexts would cost as much as a step of a small task
        with (
            use_default_dtype(self._dtype),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            return function(*args)


class RandomContext(NumericContext):
    """Also swaps in its own state of Python's, NumPy's and torch's global generators during a call."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        super().__init__()
        self.seed(seed)

    def seed(self, seed: np.random.SeedSequence) -> None:
        python_seed, numpy_seed, torch_seed = derive_seed(seed, 0).generate_state(3).tolist()
        self._python_state = random.Random(python_seed).getstate()
        self._bit_generator: Any = np.random.MT19937(numpy_seed)
        self._torch_generators = [torch.default_generator, *torch.cuda.default_generators]
        self._torch_states = [
            torch.Generator(generator.device).manual_seed(torch_seed).get_state()
            for generator in self._torch_generators
        ]

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        numpy_state = np.random.get_state(legacy=False) if _has_cached_gaussian() else None
        self._swap_states()
        try:
            return super().call(function, *args)
        finally:
            self._swap_states()
            if numpy_state is not None:
                np.random.set_state(numpy_state)

    def _swap_states(self) -> None:
        python_state, bit_generator = random.getstate(), np.random.get_bit_generator()
        torch_states = [generator.get_state() for generator in self._torch_generators]
        random.setstate(self._python_state)
        np.random.set_bit_generator(self._bit_generator)
        for generator, state in zip(self._torch_generators, self._torch_states, strict=True):
            generator.set_state(state)
        self._python_state, self._bit_generator, self._torch_states = (
            python_state,
            bit_generator,
            torch_states,
        )


def derive_seed(seed: np.random.SeedSequence, index: int) -> np.random.SeedSequence:
    """An independent stream. Unlike `spawn`, it leaves `seed` unchanged."""
    return np.random.SeedSequence([*seed.generate_state(4).tolist(), index])


def reseed_private_generators(layers: Iterable[Any], seed: int) -> None:
    """Replaces the generators that `layers` hold as attributes.

    Copies of an env that seeds one in its constructor would otherwise all play the same episodes.
    """
    seeds = np.random.default_rng([seed, 1])
    for layer in layers:
        for name, value in list(vars(layer).items()):
            create_generator = _GENERATOR_FACTORIES.get(type(value))
            if create_generator and name != "_np_random":
                setattr(layer, name, create_generator(value, int(seeds.integers(2**32))))


_GENERATOR_FACTORIES: dict[type, Callable[[Any, int], Any]] = {
    np.random.Generator: lambda old, seed: np.random.Generator(type(old.bit_generator)(seed)),
    np.random.RandomState: lambda _, seed: np.random.RandomState(seed),
    random.Random: lambda _, seed: random.Random(seed),
    torch.Generator: lambda old, seed: torch.Generator(old.device).manual_seed(seed),
}


def _has_cached_gaussian() -> bool:
    """Whether NumPy's global generator holds a second normal variate, which `set_bit_generator` discards."""
    # Reading the flag copies the bit generator's state, which takes 30 µs for MT19937 and 2 µs for SFC64.
    generator: Any = np.random.mtrand._rand
    bit_generator, generator._bit_generator = generator._bit_generator, _SMALL_BIT_GENERATOR
    try:
        return bool(generator.get_state(legacy=False)["has_gauss"])
    finally:
        generator._bit_generator = bit_generator
