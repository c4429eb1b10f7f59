from datetime import date
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

from sise_lightning import InputError
from sise_lightning.cli.command import parse_settings
from sise_lightning.config.loading import (
    check_round_trip,
    dump_config,
    find_differences,
    list_presets,
    make_config,
    parse_config,
)

AMBIGUOUS_STRINGS = [
    "1e3",
    "NO",
    "y",
    "089",
    "0o17",
    "12:30",
    "2024-01-31",
    "",
    "~",
    "null",
    "a: b",
    "a #b",
    "=",
    "<<",
    "é\x85\n",
    " x ",
    "True",
]
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.fixture
def load_text(tmp_path):
    def load(text, **overrides):
        (tmp_path / "config.yaml").write_text(text, "utf-8")
        return make_config(tmp_path / "config.yaml", overrides)

    return load


def test_overrides_take_precedence_over_file_and_defaults(load_text):
    config = load_text("steps: 5000\ntrainer:\n  threads: 8\n  devices: 2\n", **{"trainer.threads": 16})
    assert (config.steps, config.trainer.threads, config.trainer.devices, config.seed) == (5000, 16, 2, 0)


def test_files_are_yaml_1_2(load_text):
    config = load_text("seed: 010\nenv_args: {country: NO, start: 12:30, day: 2024-01-31, rate: 1e-3, op: =}")
    assert config.seed == 10
    assert config.env_args == {
        "country": "NO",
        "start": "12:30",
        "day": "2024-01-31",
        "rate": 0.001,
        "op": "=",
    }


def test_stored_yaml_1_1_keeps_its_meaning():
    text = (
        "env_args: {zip: 089, mode: 0o17, flag: y, country: 'NO', day: 2024-01-31, rate: 1.0e-05, size: -3}"
    )
    expected = {"zip": "089", "mode": "0o17", "flag": "y", "country": "NO", "day": date(2024, 1, 31)}
    assert parse_config(text).env_args == expected | {"rate": 1e-5, "size": -3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env_args: " + "[" * 5000 + "]" * 5000, "nested more than"),
        ("env_args: &a {x: *a}", "refers to itself"),
        (ALIAS_CHAIN, "nested more than"),
        (ALIAS_BOMB, "aliases are expanded"),
        (MERGE_BOMB, "aliases are expanded"),
        ("#" * 1_000_001, "larger than"),
        ("seed: 1\nseed: 2", 'line 2: found duplicate key "seed"'),
        ("seed: !!python/name:os.system", "line 1"),
        ("seed: !!int many", "many"),
        ("seed: " + "9" * 5000, "digits"),
        ("env_args: {x: !ndarray {dtype: O, shape: [1], data: [1]}}", "unsupported"),
        ("- 1", "name: value"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_yaml_is_refused(text, message, load_text):
    with pytest.raises(InputError, match=message):
        load_text(text)


def test_aliases_and_merge_keys_work(load_text):
    config = load_text("env_args: {base: &base {x: 1}, derived: {<<: *base, y: 2}}")
    assert config.env_args["derived"] == {"x": 1, "y": 2}


@pytest.mark.parametrize("preset", sorted(list_presets()))
def test_preset_round_trips(preset, load_text):
    config = make_config(preset)
    assert load_text(dump_config(config)) == parse_config(dump_config(config)) == config


@pytest.mark.parametrize(
    "value",
    [
        {1: 2, "1": 3, "AAPL.US": 4, (0, 1): 5, None: 6, 0.5: 7, "kind": "x"},
        (1, (2, [3]), ()),
        [
            1e-30,
            1e30,
            float("inf"),
            float("nan"),
            -0.0,
            10**30,
            None,
            True,
            b"\x00",
            {1, 2},
            date(2024, 1, 31),
        ],
        Path("data/prices 2024.csv"),
        np.arange(6, dtype=np.float32).reshape(2, 3) / 7,
        [np.zeros((0, 3), np.uint8), np.array(2), np.array(["left", "010"]), np.array([True])],
        AMBIGUOUS_STRINGS,
        dict.fromkeys(AMBIGUOUS_STRINGS),
    ],
)
def test_env_args_round_trip(value, load_text):
    config = make_config(None, {"env_args": {"BRK.B": value}})
    check_round_trip(config)
    for restored in (config, parse_config(dump_config(config)), load_text(dump_config(config))):
        assert repr(restored.env_args) == repr({"BRK.B": value})


def test_numpy_scalars_are_converted():
    config = make_config(None, {"env_args": {"x": {np.str_("a"): np.float32(0.5), np.int64(1): np.True_}}})
    assert repr(config.env_args) == "{'x': {'a': 0.5, 1: True}}"


@pytest.mark.parametrize("value", [print, Enum("Color", "RED").RED, np.array([None]), 1j, range(3)])
def test_unstorable_env_args_are_refused(value):
    with pytest.raises(InputError, match=r"env_args\.x holds an object of type"):
        make_config(None, {"env_args": {"x": [value]}})


def test_cyclic_env_args_are_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(InputError, match="contains itself"):
        make_config(None, {"env_args": {"x": cycle}})


def test_oversized_env_args_are_refused():
    with pytest.raises(InputError, match=r"cannot be stored in config\.yaml"):
        check_round_trip(make_config(None, {"env_args": {"x": "é" * 600_000}}))


def test_env_argument_replaces_the_files_value(load_text):
    config = load_text(
        "env_args: {kind: a, size: 1, prices: {x: 1}}", env_args={"kind": "b", "prices": {"y": 2}}
    )
    assert config.env_args == {"kind": "b", "size": 1, "prices": {"y": 2}}


def test_command_line_keeps_env_args_as_typed():
    argv = [
        "--step-limit",
        "010",
        "--trainer.curve-points=2",
        "--env-args.BRK-B",
        "NO",
        "--env_args.color=#fff",
        "--env_args.rewards.1",
        "-2",
        "--env_args.prices",
        "{AAPL.US: 1e3}",
        "--env_args.title",
        "a: b",
    ]
    config = make_config(None, parse_settings(argv))
    assert (config.step_limit, config.trainer.curve_points) == (10, 2)
    expected = {
        "BRK-B": "NO",
        "color": "#fff",
        "rewards": {1: -2},
        "prices": {"AAPL.US": 1000},
        "title": "a: b",
    }
    assert config.env_args == expected


def test_find_differences_compares_arrays_and_nan():
    old, new = (make_config(None, {"env_args": {"x": np.array([1, n]), "y": np.nan}}) for n in (1, 2))
    assert not list(find_differences(old, old))
    assert [name for name, *_ in find_differences(old, new)] == ["env_args.x"]
