"""`evaluate`: a saved agent's value on fresh episodes, with the optimum where that can be computed."""

from pathlib import Path
from typing import Any

from sise_lightning.evaluation.returns import evaluate_policy
from sise_lightning.evaluation.run_env import open_run_env
from sise_lightning.evaluation.summary import summarize_episodes
from sise_lightning.runs.run import Run, as_run
from sise_lightning.utils.isolation import isolate_torch_state
from sise_lightning.utils.seeds import Stream, seed_sequence
from sise_lightning.utils.validation import validate_integer

DEFAULT_EPISODES = 100


@isolate_torch_state()
def evaluate(
    run: str | Path | Run, env: Any = None, episodes: int | None = None, seed: int = 0, **part_classes: type
) -> dict[str, Any]:
    """Scores the agent of `run` on `episodes` independent episodes of `env`, by default the run's own."""
    run = as_run(run, **part_classes)
    episodes = (run.config.episodes or DEFAULT_EPISODES) if episodes is None else episodes
    episodes = validate_integer("episodes", episodes, 1)
    env_seed = seed_sequence(validate_integer("seed", seed, 0), Stream.EVALUATION_ENVS)
    discount = run.config.discount
    assert discount is not None
    with open_run_env(run, env, episodes) as opened_env:
        results = evaluate_policy(run.agent, opened_env, episodes, discount, env_seed)
    return summarize_episodes(results, opened_env.task, discount)
