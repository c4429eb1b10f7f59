"""The manual's samples run, its links resolve, and its reference is current."""

import re
import runpy
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import sise_lightning
from sise_lightning import cli
from sise_lightning.api import fit as fit_module
from sise_lightning.cli.command import Result
from sise_lightning.config.loading import make_config, parse_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PARSE_ONLY = re.compile(r"--trainer\.accelerator gpu|--trainer\.devices|torchrun|pip install")
MAZE = """
discount: 0.9
values: reward
states: 2
actions: 2
observations: 2
T: * uniform
O: * uniform
R: 0:0:*:* 1
"""

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


@pytest.fixture(scope="module")
def sample_files(small_budget, tmp_path_factory):
    """The files that samples use without creating them."""
    directory = tmp_path_factory.mktemp("samples")
    sise_lightning.fit("tiger", out=directory / "runs/tiger", progress=False)
    (directory / "maze.pomdp").write_text(MAZE)
    (directory / "my_envs.py").write_text("from run_helpers import Bandit as make\n")
    return directory


def list_commands(script):
    """The arguments of each `sise` command in the shell `script`."""
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    matches = (re.search(r"(?:^| run | -m )sise(?:_lightning)? (.*)", shlex.join(line)) for line in lines)
    return [shlex.split(match[1]) for match in matches if match]


def parse_command(argv):
    """Checks options and settings. A part that a sample installs is unknown here, so its section is not."""

    def validate_settings(arguments):
        settings = arguments.settings
        make_config(None, {name: settings[name] for name in settings if name.split(".")[0] not in settings})
        return Result(None, "")

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(cli.COMMANDS, argv[0], cli.COMMANDS[argv[0]]._replace(run=validate_settings))
        return cli.main(argv)


@parametrize_pages
def test_samples_run(page, sample_files, tmp_path, monkeypatch):
    shutil.copytree(sample_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # A report takes longer than a small fit. The samples of `sise report` still write one.
    monkeypatch.setattr(fit_module, "fit", partial(fit_module.fit, report=False))
    namespace = {"__name__": "sample"}
    for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if file_name := re.match(r"# (\w+\.py)\n", code):
            assert code[file_name.end() :] == next(ROOT.glob(f"examples/*/{file_name[1]}")).read_text("utf-8")
            Path(file_name[1]).write_text(code, "utf-8")
            monkeypatch.syspath_prepend(tmp_path)  # invalidates the import caches
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            run_command = parse_command if PARSE_ONLY.search(code) else cli.main
            for argv in list_commands(code):
                assert run_command(argv) == 0, argv
        elif language == "yaml":
            make_config(None, parse_settings(code, page.name))
        elif language == "toml":
            assert code in [path.read_text("utf-8") for path in ROOT.glob("examples/*/pyproject.toml")]
        else:
            assert not language


def test_list_commands_finds_each_form():
    script = "a && uv run sise fit\nsise envs  # list\ntorchrun \\\n  -m sise_lightning fit --x 'a b'\nls"
    assert list_commands(script) == [["fit"], ["envs"], ["fit", "--x", "a b"]]
    assert parse_command(["fit", "--trainer.device", "2"]) == parse_command(["export", "--in", "x"]) == 2


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.stem
)
def test_links_resolve(page):
    text = CODE_BLOCK.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


def test_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert not [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme]


def test_reference_is_current_and_complete():
    reference = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["generate_reference"]()
    assert reference == (ROOT / "docs/reference.md").read_text("utf-8"), "Run docs/generate_reference.py."
    assert not [name for name in sise_lightning.__all__ if f"### {name}\n" not in reference]
    assert "|  |\n" not in reference, "A setting has no docstring."
