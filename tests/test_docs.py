import re
import runpy
import textwrap

import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents.known_envs import Bandit
from tests.examples import FENCE, ROOT, broken_links, run_cheaply

PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *ROOT.glob("CHANGELOG.md")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))
NEED_PYTHON_3_11 = {"players.md": "pettingzoo", "logged-data.md": "minari"}


def python_blocks(path):
    """Each block after as many blank lines as make a traceback's line numbers the page's."""
    text = path.read_text("utf-8")
    return [
        (
            str(path),
            "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"]),
        )
        for block in FENCE.finditer(text)
        if block["kind"] == "python"
    ]


def name(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("path", list(filter(python_blocks, PAGES)), ids=name)
@pytest.mark.long(but="README")
def test_the_code_runs(path, tmp_path):
    if path.name in NEED_PYTHON_3_11:
        pytest.importorskip(NEED_PYTHON_3_11[path.name])
    run_cheaply(python_blocks(path), tmp_path)


@pytest.mark.parametrize("path", PAGES, ids=name)
def test_links_lead_somewhere(path):
    assert not broken_links(path.read_text("utf-8"), path)


def test_a_faulty_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `real` heading\n[fine](#a-real-heading) [fine](page.md) `x[0](code)`\n"
        "[gone](gone.md) [wrong](page.md#other)\n"
        "```py\na fragment\n```\n```python\nx = 0\n```\n- item\n  ```python\n  1 / x\n  ```\n"
    )
    assert broken_links(page.read_text(), page) == ["gone.md", "page.md#other"]
    with pytest.raises(ZeroDivisionError) as caught:
        run_cheaply(python_blocks(page), tmp_path)
    assert page.read_text().splitlines()[caught.traceback[-1].lineno] == "  1 / x"


def test_the_api_reference_is_current_and_complete():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    render = runpy.run_path(str(ROOT / "tools/write_api.py"))["render"]
    assert page == render(), "run tools/write_api.py"
    assert not [public for public in tfl.__all__ if f"`tfl.{public}`" not in page]


@pytest.mark.long
def test_the_new_algorithm_is_short_and_learns():
    (_, code), *_ = python_blocks(ROOT / "docs/new-algorithms.md")
    assert len(code.strip().splitlines()) <= 70
    namespace = {"__name__": "__main__"}
    exec(code[: re.search(r"^agent = ", code, re.M).start()], namespace)
    env = Bandit(spaces.Box(-1.0, 1.0, (1,)), lambda action, noise: -((action[:, 0] - 0.5) ** 2))
    agent = namespace["ActorCritic"](env, seed=0, batch_size=32, learning_starts=100)
    agent.fit(2000, verbose=0)
    assert agent.act(0) == pytest.approx(0.5, abs=0.15)
