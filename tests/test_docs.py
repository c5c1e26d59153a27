import re
import subprocess
import sys

import numpy as np
import operator_page
import pytest
from make_model import example_model
from pages import PAGES, ROOT, code_of
from support import litert

INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
EXAMPLES = [
    (page, language) for page in PAGES for language in INTERPRETERS if code_of(page, language)
]


@pytest.mark.parametrize(
    ("page", "language"), EXAMPLES, ids=lambda value: getattr(value, "stem", value)
)
def test_examples_run(page, language, tmp_path):
    (tmp_path / "model.tflite").write_bytes(example_model())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        [*INTERPRETERS[language], code_of(page, language)], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    if page.stem == "arm":
        (scores,) = litert(example_model()).run(
            [np.fromfile(tmp_path / "image.rgb", np.uint8).reshape(1, 32, 32, 3)]
        )
        assert f"class {scores.argmax()}, score {scores.max():.3f}" in done.stdout.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_operator_page_is_current():
    assert operator_page.PAGE.read_text() == operator_page.page(), (
        "run: python tests/operator_page.py"
    )
