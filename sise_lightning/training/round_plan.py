"""Splits the budget of the papers' methods into rounds."""

import math
from typing import NamedTuple

from sise_lightning.config.papers import AlternatingSettings, IterationsSettings
from sise_lightning.config.schema import Config
from sise_lightning.utils.errors import InputError

ROUND_COUNT = 50  # batches are grouped into about this many rounds, since each round has a row of metrics


class Round(NamedTuple):
    length: int  # steps of each environment in a batch
    batch_count: int = 1
    draws: int = 1  # simulator calls for each of those steps
    is_uniform: bool = False  # whether actions are drawn at random
    calibrates: bool = True
    fits: bool = True
    recomputes_states: bool = True  # after the fit
    improves: bool = True


def plan_rounds(config: Config, num_envs: int) -> list[Round]:
    total_time, fits, settings = config.steps // num_envs, config.objective.kind != "none", config.schedule
    if settings.kind == "iterations":
        return _plan_iterations(settings, total_time, num_envs, fits)
    assert settings.kind == "alternating"
    return _plan_alternations(scale_to_budget(settings, config.steps, num_envs), total_time, num_envs, fits)


def get_remaining_rounds(rounds: list[Round], spent_time: int) -> list[Round]:
    """The end of a plan, for a run in which each environment has already taken `spent_time` steps."""
    for index, plan in enumerate(rounds):
        remaining_time = plan.length * plan.batch_count - math.ceil(spent_time / plan.draws)
        if remaining_time > 0:
            return (
                _repeat_batch(plan._replace(batch_count=1), remaining_time, round_count=1)
                + rounds[index + 1 :]
            )
        spent_time = max(0, spent_time - plan.length * plan.batch_count * plan.draws)
    return []


def scale_to_budget(settings: AlternatingSettings, steps: int, num_envs: int) -> AlternatingSettings:
    """`settings` with N and L scaled by one factor to fit the budget, and N a multiple of `num_envs`."""
    call_count = int(steps * settings.fitting_share / settings.alternations)
    if min(call_count, settings.anchors) < num_envs:
        raise InputError(
            f"Algorithm 1 can take {min(call_count, settings.anchors)} anchors at a time, too few for "
            f"{num_envs} environments. Lower num_envs or schedule.alternations, "
            "or raise steps or schedule.anchors."
        )
    factor = min(1.0, math.sqrt(call_count / (settings.anchors * settings.draws)))
    draws = max(1, min(int(settings.draws * factor), call_count // num_envs))
    anchors = min(settings.anchors, call_count // draws) // num_envs * num_envs
    return settings.model_copy(update={"anchors": anchors, "draws": draws})


def _create_on_policy_round(length: int, fits: bool) -> Round:
    """Memory and policy both learn from the states that the policy acted on."""
    return Round(length, calibrates=False, fits=fits, recomputes_states=False)


def _repeat_batch(batch: Round, steps: int, round_count: int) -> list[Round]:
    """Copies of `batch`, in at most `round_count` rounds, that take `steps` steps of each environment."""
    count, remainder = divmod(steps, batch.length)
    sizes = ((count + index) // round_count for index in range(round_count))
    rounds = [batch._replace(batch_count=size) for size in sizes if size]
    return rounds + [batch._replace(length=remainder)] * (remainder > 0)


def _plan_iterations(settings: IterationsSettings, total_time: int, num_envs: int, fits: bool) -> list[Round]:
    """AIS section V. The first batch is random, and sets the normalizers once."""
    length = max(1, min(settings.batch // num_envs, total_time // 2))
    first_round = Round(length, is_uniform=True, fits=fits, improves=False)
    exploration_time = max(length, int(total_time * settings.exploration) // length * length)
    round_count = round(ROUND_COUNT * settings.exploration)
    return [
        first_round,
        *_repeat_batch(
            first_round._replace(calibrates=False, recomputes_states=False),
            exploration_time - length,
            max(1, round_count),
        ),
        *_repeat_batch(
            _create_on_policy_round(length, fits and not settings.exploration),
            total_time - exploration_time,
            ROUND_COUNT - round_count,
        ),
    ]


def _plan_alternations(
    settings: AlternatingSettings, total_time: int, num_envs: int, fits: bool
) -> list[Round]:
    """Algorithm 1, then Algorithm 2, in turn. With nothing to fit, one random batch sets the normalizers."""
    count = settings.alternations if fits else 1
    anchors = Round(
        settings.anchors // num_envs, draws=settings.draws if fits else 1, fits=fits, improves=False
    )
    search_time = total_time - count * anchors.length * anchors.draws
    rounds = []
    for index in range(count):
        rounds.append(anchors._replace(is_uniform=index == 0, calibrates=index == 0))
        batch = _create_on_policy_round(max(1, settings.batch // num_envs), fits=False)
        rounds += _repeat_batch(batch, (search_time + index) // count, max(1, ROUND_COUNT // count))
    return rounds
