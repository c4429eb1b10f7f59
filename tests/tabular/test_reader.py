import csv
import tracemalloc

import numpy as np
import pytest

from sise_lightning.tabular import read_pomdp, reader
from sise_lightning.utils.errors import InputError

PREAMBLE = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: x y\n"
DYNAMICS = "T: * identity\nO: * uniform\n"
VALID = PREAMBLE + DYNAMICS  # 7 lines


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "model.pomdp"
        path.write_bytes(text.encode(encoding))
        return read_pomdp(path)

    return read


def get_dense_reward(model):
    return model.reward[np.ix_(*map(range, (*model.transition.shape, model.n_observations)))]


def create_preamble(states, actions, observations):
    return f"discount: 0.9 values: reward states: {states} actions: {actions} observations: {observations}\n"


class RandomFile:
    """Writes random entries in every form, and applies each to plain dense arrays."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.sizes = dict(zip("sao", rng.integers(1, 5, size=3), strict=True))
        self.is_named = {axis: rng.random() < 0.6 for axis in "sao"}
        self.sign = rng.choice([1, -1])
        self.axes = {"T": "ass", "O": "aso", "R": "asso"}
        self.arrays = {key: np.zeros([self.sizes[x] for x in axes]) for key, axes in self.axes.items()}
        lines = ["discount : .75", f"values : {'reward' if self.sign > 0 else 'cost'}"]
        for key in ("states", "actions", "observations"):
            names = " ".join(f"n-{i}_" for i in range(self.sizes[key[0]]))
            lines.append(f"{key} : {names if self.is_named[key[0]] else self.sizes[key[0]]}")
        self.lines = [str(line) for line in rng.permutation(lines)]
        self.write_start()
        for key in rng.choice(list("TORR"), size=rng.integers(20)):
            self.write_entry(key)
        for key in "TO":  # single cells have broken some rows, and others were never set
            for row in np.argwhere(np.abs(self.arrays[key].sum(axis=-1) - 1) > 1e-12):
                for last, value in enumerate(rng.dirichlet(np.ones(self.arrays[key].shape[-1]))):
                    self.write(key, (*row, last), value)

    def format_index(self, axis, index):
        if index == slice(None):
            return "*"
        return f"n-{index}_" if self.is_named[axis] and self.rng.random() < 0.7 else str(index)

    def format_numbers(self, values):
        return " ".join(format(x, self.rng.choice([".17g", ".17e", "+.17f"])) for x in np.ravel(values))

    def write_start(self):
        states = self.sizes["s"]
        listed = np.arange(states) == self.rng.integers(states)
        form = self.rng.choice(["absent", "uniform", "vector", "one", "include", "exclude"])
        if form in ("include", "exclude"):
            listed |= self.rng.random(states) < 0.4
        tokens = " ".join(self.format_index("s", i) for i in np.flatnonzero(listed))
        self.start = np.full(states, 1 / states)
        if form == "uniform":
            self.lines.append("start : uniform")
        elif form == "vector":
            self.start = self.rng.dirichlet(np.ones(states))
            self.lines.append(f"start : {self.format_numbers(self.start)}")
        elif form in ("one", "include"):
            self.start = listed / listed.sum()
            self.lines.append(f"start {'include' * (form == 'include')} : {tokens}")
        elif form == "exclude" and not listed.all():
            self.start = ~listed / (~listed).sum()
            self.lines.append(f"start exclude : {tokens}")

    def write_entry(self, key):
        rng, shape = self.rng, self.arrays[key].shape
        fields = len(shape) - rng.integers(3)
        cells = tuple(slice(None) if rng.random() < 0.4 else rng.integers(n) for n in shape[:fields])
        rest = shape[fields:]
        if key == "R":
            self.write(key, cells, rng.integers(-3, 4, size=rest) / 2)
        elif not rest:
            self.write(key, cells, rng.choice([0, 1, rng.random()]))
        else:
            forms = [(rng.dirichlet(np.ones(rest[-1]), size=rest[:-1]), None), (1 / rest[-1], "uniform")]
            if key == "T":
                forms.append((self.start, "reset") if len(rest) == 1 else (np.eye(rest[0]), "identity"))
            self.write(key, cells, *forms[rng.integers(len(forms))])

    def write(self, key, cells, values, word=None):
        self.arrays[key][cells] = values
        head = " : ".join(self.format_index(axis, i) for axis, i in zip(self.axes[key], cells, strict=False))
        colon = ": " if len(cells) == len(self.axes[key]) and self.rng.random() < 0.2 else ""
        self.lines.append(f"{key} : {head} {colon}{word or self.format_numbers(values)}")

    def format_text(self):
        text = " ".join(self.lines).replace(" : ", self.rng.choice([":", ": ", " :", " : "]))
        separators = [" ", " ", "\t", "\n", "\r\n", "# T: 0 é\n"]
        return "".join(word + separators[self.rng.integers(len(separators))] for word in text.split())


def test_random_files_in_every_form_read_back(read):
    for seed in range(200):
        file = RandomFile(seed)
        model = read(file.format_text())
        transition, observation, reward = file.arrays.values()
        assert model.discount == 0.75
        np.testing.assert_allclose(model.start, file.start, atol=1e-12)
        np.testing.assert_allclose(model.transition, transition, atol=1e-12)
        np.testing.assert_allclose(model.observation, observation, atol=1e-12)
        np.testing.assert_array_equal(get_dense_reward(model), file.sign * reward)
        expected = np.einsum("ast,ato,asto->as", transition, observation, file.sign * reward)
        np.testing.assert_allclose(model.expected_reward, expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*rescaled")
def test_damaged_file_loads_or_raises_an_input_error(read):
    rng, error_count = np.random.default_rng(0), 0
    invalid_tokens = [
        "",
        ":",
        "*",
        "T:",
        "R:",
        "start:",
        "uniform",
        "identity",
        "reset",
        "-1",
        "7",
        "1e999",
        "²",
        "\0",
    ]
    for seed in range(40):
        tokens = " ".join(RandomFile(seed).lines).split()
        for index in rng.integers(len(tokens), size=10):
            try:
                read(
                    " ".join(
                        [
                            *tokens[:index],
                            invalid_tokens[rng.integers(len(invalid_tokens))],
                            *tokens[index + 1 :],
                        ]
                    )
                )
            except InputError:
                error_count += 1
    assert error_count > 300


def test_later_reward_line_wins(read):
    head = "discount: 0.9 values: reward states: a b actions: go observations: x y\n"
    head += "T: go\n0.25 0.75\n0.0 1.0\nO: go\n0.8 0.2\n0.4 0.6\n"
    wildcard = "R: go : * : * : * 1\n"
    cells = "R: go : a : b : x 10\nR: go : a : b : y -4\nR: go : a : a : y 6\n"
    assert read(head + wildcard + cells).expected_reward[0] == pytest.approx([1.7, 1])
    assert read(head + cells + wildcard).expected_reward[0] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("start: a c", [0.5, 0, 0.5]),
        ("start: 1", [0, 1, 0]),
        ("start: 0 0 1", [0, 0, 1]),
        ("start: .5 5e-1 0.", [0.5, 0.5, 0]),
        ("start include: 0 1", [0.5, 0.5, 0]),
    ],
)
def test_start_dialects(read, line, start):
    assert read(f"{PREAMBLE}{line}\n{DYNAMICS}").start.tolist() == start


def test_colon_may_precede_a_row_or_a_keyword(read):
    model = read(VALID.replace("reward", "rewards") + "T: go : uniform\nT: go : a : 0.5 0.5 0")
    np.testing.assert_allclose(model.transition[0, :2], [[0.5, 0.5, 0], [1 / 3] * 3])


def test_file_without_observations_shows_the_state(read):
    model = read(
        "discount: 1 values: cost states: 2 actions: 2 T: * uniform R: 0 1 2 3 4 R: 1 : 0 5 7 R: 1:1:0 8"
    )
    np.testing.assert_array_equal(model.observation, [np.eye(2)] * 2)
    np.testing.assert_array_equal(model.expected_reward, [[-1.5, -3.5], [-6, -4]])


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("R:*:*:*:*-1", -1),
        ("R: * : * : * : * - 1", -1),
        ("R:*:*:*:*-\n1.5e-1", -0.15),
        ("R:*:*:*:*+ 2", 2),
        ("R:*:*:*:*3T:*identity", 3),
        ("R:*:*:*:0-2 R:*:*:*:1- 4", -3),
        ("R:*:*:*-2-4 T:0identity O:1uniform", -3),
    ],
)
def test_whitespace_between_tokens_is_optional(read, entries, expected):
    model = read(f"{PREAMBLE}T:*identity O:*uniform {entries}")
    np.testing.assert_allclose(model.expected_reward, expected)


def test_default_discount_applies_only_to_a_file_without_one(tmp_path):
    path = tmp_path / "model.pomdp"
    for text, expected in [(VALID, 0.9), (VALID.replace("discount: 0.9", ""), 0.5)]:
        path.write_text(text)
        assert read_pomdp(path, default_discount=0.5).discount == expected


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("T: * identity", "T: go identity # a comment\nT:stay identity", True),
        ("R: * : * : * : * 1", "R: * : * : * : y 1 R: * : * : * : x 1", True),
        ("x y", "u v", True),
        ("* 1", "* 1.000001", False),
        ("0.9", "0.91", False),
        ("reward", "cost", False),
        ("T: * identity", "start: a T: * identity", False),
        ("T: * identity", "T: * uniform", False),
        ("O: * uniform", "O: * : * 0.4 0.6", False),
    ],
)
def test_fingerprint_depends_on_the_problem_only(read, old, new, is_equal):
    text = VALID + "R: * : * : * : * 1"
    assert (
        read(text).compute_fingerprint() == read(text.replace(old, new)).compute_fingerprint()
    ) == is_equal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encoding_and_newlines_have_no_effect(read, encoding, newline):
    text = (VALID + "# café\nR: go : b : * : * 2\n").replace(" ", "\t").replace("\n", newline)
    assert read(text, encoding).expected_reward.tolist() == [[0, 2, 0], [0, 0, 0]]
    with pytest.raises(InputError, match="line 10: "):
        read(text + "T: went identity", encoding)


def test_coarse_rounding_is_rescaled_with_a_warning(read):
    with pytest.warns(UserWarning, match="missed 1 by up to 0.001"):
        model = read(VALID + "T: go : a 0.333 0.333 0.333")
    assert model.transition[0, 0] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID + "T: stya identity", "line 8: Unknown action 'stya'. Closest match: 'stay'"),
        (VALID + "T: go : 3 uniform", "line 8: There is no state 3"),
        (VALID + "T: go : a 0.5 0.5", "line 8: 'T: go : a' needs 3 numbers, but has 2"),
        (VALID + "R: go : a : a : x 1 2", "line 8: .* needs 1 number, but has 2"),
        (VALID + "R: go : a : a : x", "line 8: .* needs 1 number, but has 0"),
        (VALID + "R: go 1 2 3", "line 8: 'R:' takes 2 to 4 fields"),
        (VALID + "O: go\n1 0\n1.5 0\n1 0", "line 10: '1.5' is not from 0 to 1"),
        (VALID + "O: go\n1 0\n1 0\n0,5 0,5", "line 11: Expected a number such as 0.5, found '0,5'"),
        (VALID + "O: go identity", "line 8: Expected a number"),
        (VALID + "R: * : * : * : * nan", "line 8: Expected a number"),
        (VALID + "R: * : * : * : * 1e999", "line 8: '1e999' is too large"),
        (VALID + "T: go : b : a 0.5\nT: stay identity", "line 8: .*'go' and state 'b' sum to 1.5"),
        (VALID + "OO: go : a : a 1 0", "line 8: 'OO:' is not supported"),
        (VALID + "init_state: a", "line 8: Unknown key 'init_state'"),
        (VALID + "discount: 0.5", "line 8: 'discount:' is given twice"),
        (VALID + "start: 0.5 0.2 0.2", "line 8: The start probabilities sum to 0.9"),
        (VALID + "start exclude: a b c", "line 8: .* leaves no state"),
        (VALID + "T: go : a reset\nstart: b", "line 9: The start must come before"),
        (PREAMBLE + "T: * identity", "observation probabilities for action 'go' .* No line sets them"),
        (VALID.replace("0.9", "1.1"), "line 1: '1.1' is not from 0 to 1"),
        (VALID.replace("reward", "profit"), "line 2: .* not 'profit'"),
        (VALID.replace("a b c", "a b\na"), "line 4: The name 'a' is given twice"),
        (VALID.replace("a b c", "a, b, c"), "line 3: .* Found 'a,'"),
        (VALID.replace("a b c", ""), "line 3: 'states:' has no value"),
        (VALID.replace("a b c", "0"), "line 3: There must be from 1"),
        (VALID.replace("observations:", "observations"), "line 5: .* its colon is missing"),
        (VALID.replace("observations: x y", ""), "line 7: .* no 'observations:' line"),
        (VALID.replace("values: reward", ""), "line 6: 'values:' is missing"),
        ("My model\n" + VALID, "line 1: Expected an entry .* found 'My'"),
        ("", "'discount:' is missing"),
        (create_preamble(10**12, 2, 2), "line 1: There must be from 1 to 100,000 states"),
        (create_preamble(5000, 3, 2), "line 1: The model is too large"),
    ],
    ids=lambda value: value[-24:],
)
def test_errors_give_the_line_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_missing_file_or_a_directory_is_an_input_error(tmp_path):
    for path in (tmp_path / "absent.pomdp", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_pomdp(path)


@pytest.mark.parametrize(
    "lines", ["T: * uniform\n", "R: * : * : * : * 1\n", "R: * : * : * : x 1\nR: go : * : * : y 1\n"]
)
def test_wildcard_lines_beyond_the_write_limit_are_refused(read, monkeypatch, lines):
    monkeypatch.setattr(reader, "MAX_WRITES", 1000)
    with pytest.raises(InputError, match=r"line \d\d?: .* limit of 1,000 cells written"):
        read(VALID + lines * 1000)


def test_overlong_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_CHARACTERS", len(VALID))
    assert read(VALID).n_states == 3
    with pytest.raises(InputError, match="too large"):
        read(VALID + " ")


def test_few_rewards_that_depend_on_the_observation_stay_small(read):
    tracemalloc.start()
    model = read(
        create_preamble(300, 4, 200)
        + DYNAMICS
        + "R: * : * : * : * -1 R: 1 : 2 : 2 : 7 199 R: 3 : * : * : 0 399"
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the dense array would take 576 MB
    assert model.expected_reward[:, 2] == pytest.approx([-1, 0, -1, 1])


@pytest.mark.filterwarnings("error")
def test_public_files_load_with_their_listed_sizes(pomdp_dir):
    for row in csv.DictReader((pomdp_dir / "index.tsv").read_text().splitlines(), delimiter="\t"):
        path = pomdp_dir / "files" / row["file"]
        if row["file"].startswith("floatreset"):
            with pytest.raises(InputError, match="line 41: 'OO:'"):
                read_pomdp(path)
            continue
        model = read_pomdp(path)
        listed = [float(row[key]) for key in ("states", "actions", "observations", "discount")]
        assert [model.n_states, model.n_actions, model.n_observations, model.discount] == listed
        assert model.reward.index.size + model.reward.rows.size < 10_000
