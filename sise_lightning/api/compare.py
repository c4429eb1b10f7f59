"""`compare`: trains tasks × configs × seeds in parallel, in a directory that can be resumed."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from sise_lightning.analysis.comparison import Comparison
from sise_lightning.analysis.comparison_plan import (
    MAX_SEEDS,
    PLAN,
    Entry,
    get_error_file,
    has_symlink,
    read_plan,
    write_plan,
)
from sise_lightning.analysis.pooling import get_source_key
from sise_lightning.analysis.reports import report
from sise_lightning.api.compare_jobs import BACKENDS, CallerState, Job, configure_backend, run_jobs
from sise_lightning.config.loading import find_differences, make_config, merge_settings
from sise_lightning.config.yaml_format import dump_yaml
from sise_lightning.envs.registry import load_finite_model
from sise_lightning.envs.sources import resolve_env
from sise_lightning.runs.locking import claim_directory, lock_directory
from sise_lightning.runs.run import REPORT
from sise_lightning.runs.storage import create_directory, remove_file, write_atomically
from sise_lightning.utils.errors import InputError, create_name_error

DEFAULT = "default"
MAX_JOBS = 10_000

# Names alone, or by label: a name, or settings that may hold one under the key "env" or "config".
type Choices = str | Path | Sequence[str | Path] | Mapping[str, str | Path | Mapping[str, Any]]


def _label_choices(choices: Choices, key: str) -> dict[str, dict[str, Any]]:
    if not isinstance(choices, Mapping):
        names = [str(choices)] if isinstance(choices, str | Path) else list(dict.fromkeys(map(str, choices)))
        stems = [
            Path(name).stem if Path(name).suffix.lower() in (".pomdp", ".yaml", ".yml") else name
            for name in names
        ]
        choices = {
            stem if stems.count(stem) == 1 else name: name for stem, name in zip(stems, names, strict=True)
        }
    if not choices:
        raise InputError(f"compare needs at least one {key}.")
    return {
        str(label): dict(choice) if isinstance(choice, Mapping) else {key: str(choice)}
        for label, choice in choices.items()
    }


def _create_entries(envs: Choices, configs: Choices, seeds: int, shared: Mapping[str, Any]) -> list[Entry]:
    """Checks every name and setting before anything is trained or written."""
    if reserved := next((name for name in ("seed", "env", "config") if name in shared), None):
        raise InputError(f"compare sets '{reserved}' for each run. Give --{reserved}s.")
    entries = []
    for env_label, task in _label_choices(envs, "env").items():
        source = str(task.get("env", env_label))
        if source.lower().endswith(".pomdp"):
            source = str(Path(source).expanduser().resolve())
            if not Path(source).is_file():
                raise InputError(f"There is no file '{source}'.")
        for config_label, method in _label_choices(configs, "config").items():
            name = method.pop("config", DEFAULT)
            overrides: dict[str, Any] = {}
            for settings in (shared, task, method, {"env": source, "seed": 0}):
                overrides = merge_settings(overrides, settings)
            config = make_config(None if name == DEFAULT else name, overrides)
            if config.episodes == 0:
                raise InputError("compare scores every run, so episodes cannot be 0.")
            resolve_env(config.env, config.env_args)
            entries.append(Entry(env_label, config_label, seeds, config.model_dump()))
            if entries[-1].get_run_directory(0).parts[0].casefold() in (PLAN, REPORT):
                raise InputError(f"The task label '{env_label}' is the name of a file that compare writes.")
    return entries


def _merge_entries(stored: Sequence[Entry], requested: Sequence[Entry], directory: Path) -> list[Entry]:
    """A later call may add tasks, configs and seeds, but a label keeps its settings."""
    entries: dict[str, Entry] = {}
    for entry in (*stored, *requested):
        key = str(entry.get_run_directory(0)).casefold()
        known = entries.get(key, entry)
        if known[:2] != entry[:2]:
            raise InputError(
                f"'{entry.config}' on '{entry.env}' would share a directory with "
                f"'{known.config}' on '{known.env}'."
            )
        if known is not entry:
            differences = find_differences(
                make_config(None, known.settings), make_config(None, entry.settings)
            )
            if names := [name for name, _, _ in differences]:
                raise InputError(
                    f"'{directory}' holds '{entry.config}' on '{entry.env}' with another value of "
                    f"{', '.join(names)}. Repeat its settings, or choose another --out."
                )
        entries[key] = entry._replace(seeds=max(known.seeds, entry.seeds))
    return list(entries.values())


def _check_problems_are_unchanged(comparison: Comparison, requested: Sequence[Entry]) -> None:
    """Opens only environments that this call names, and none that the directory alone names."""
    sources = {
        (entry.env, dump_yaml([entry.settings["env"], entry.settings["env_args"]])) for entry in requested
    }
    runs = {
        (label, get_source_key(run)): run for (label, _, _), run in comparison.runs.items() if run.fingerprint
    }
    for (label, _), run in runs.items():
        config = run.config
        if (label, dump_yaml([config.env, config.env_args])) in sources:
            model = load_finite_model(config.env, config.env_args, default_discount=config.discount)
            if model.compute_fingerprint() != run.fingerprint:
                raise InputError(
                    f"'{config.env}' has changed since the runs of '{label}' in '{comparison.path}' were "
                    "trained. Restore it, or choose another --out or another label."
                )


def _check_learner_is_unchanged(comparison: Comparison, requested: Sequence[Entry]) -> None:
    """Refuses to train seeds that could not be pooled with the runs that their label already holds."""
    legacy_labels = {key[:2] for key, run in comparison.runs.items() if run.learner == "legacy"}
    existing_keys = comparison.runs.keys() | comparison.exclusions.keys()
    for env, config, seed_count, _ in requested:
        if (env, config) in legacy_labels and any(
            (env, config, seed) not in existing_keys for seed in range(seed_count)
        ):
            raise InputError(
                f"The runs of '{config}' on '{env}' in '{comparison.path}' were trained by the replaced "
                "default learner, so no seed can be added. Choose another --out or another label."
            )


def _create_jobs(comparison: Comparison, requested: Sequence[Entry], seeds: int) -> list[Job]:
    """Seed by seed, so that an interrupted comparison has about as many runs of each entry."""
    root, jobs = comparison.path.resolve(), []
    caller_state = CallerState.capture(entry.settings["env"] for entry in requested)
    for seed in range(seeds):
        for entry in requested:
            key, directory = (entry.env, entry.config, seed), root / entry.get_run_directory(seed)
            if key in comparison.runs or key in comparison.exclusions:
                continue
            if has_symlink(root, directory):
                raise InputError(f"'{directory}' is reached through a symbolic link. Remove the link.")
            jobs.append(Job(entry.settings | {"seed": seed}, directory, root / PLAN, caller_state))
    return jobs


def _record_outcome(run_directory: Path, message: str | None) -> None:
    path = get_error_file(run_directory)
    if message is None:
        remove_file(path)
    else:
        create_directory(path.parent)
        write_atomically(path, message.encode(errors="replace"))


def _open_directory(out: str | Path | None) -> Path:
    directory = None if out is None else Path(out).expanduser()
    if directory is None or not (directory / PLAN).exists():
        directory = claim_directory(directory, "comparison")
        write_plan(directory, [])
    return directory


def compare(
    envs: Choices = "tiger",
    configs: Choices = DEFAULT,
    *,
    seeds: int = 5,
    jobs: int = 1,
    out: str | Path | None = None,
    backend: str = "local",
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains each config on each task with seeds 0, 1, ..., and resumes the runs that `out` already holds.

    `configs` are presets, files or "default"; or by label, `{"small": {"config": "rpg", "steps": 5000}}`.
    `envs` take labels in the same way. A config's own settings win over a task's, and those over `settings`.
    A run that fails is listed by the result's `missing()`.
    """
    if not isinstance(seeds, Integral) or not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"seeds must be a count from 1 to {MAX_SEEDS:,}, not {seeds!r}.")
    if not isinstance(jobs, Integral) or not (jobs == -1 or 1 <= jobs <= MAX_JOBS):
        raise InputError(f"jobs must be from 1 to {MAX_JOBS:,}, or -1 for every core, not {jobs!r}.")
    if backend not in BACKENDS:
        raise create_name_error("backend", backend, BACKENDS)
    requested = _merge_entries([], _create_entries(envs, configs, int(seeds), settings), Path())
    with configure_backend(backend, jobs), lock_directory(directory := _open_directory(out)):
        entries = _merge_entries(read_plan(directory), requested, directory)
        existing = Comparison(directory)
        _check_problems_are_unchanged(existing, requested)
        _check_learner_is_unchanged(existing, requested)
        write_plan(directory, entries)
        pending = _create_jobs(Comparison(directory), requested, int(seeds))
        outcomes = run_jobs(pending, is_streaming=backend == "local") if pending else ()
        for outcome in tqdm(outcomes, total=len(pending), unit=" runs", leave=False, disable=not progress):
            _record_outcome(*outcome)
        report(directory)
        return Comparison(directory)
