import re
import subprocess
import sys

import numpy as np
import operator_page
import pytest
from make_convolution import convolution_model
from make_model import example_model
from make_varying_models import decoder, detector, encoder
from pages import PAGES, ROOT, code_of
from support import litert

INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
EXAMPLES = [
    pytest.param(page, language, id=f"{page.stem}-{language}")
    for page in PAGES
    for language in INTERPRETERS
    if code_of(page, language)
]


def assert_forms_are_real(page, folder):
    """The architecture page quotes what its commands write, with "…" for what it leaves out."""
    for kind in ("relax", "program", "plan", "c"):
        quoted = code_of(page, f"text {kind}").splitlines()
        written = (folder / f"conv.tar.{kind}").read_text()
        assert quoted
        for line in quoted:
            assert re.search(".*".join(map(re.escape, line.split("…"))), written), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("page", "language"), EXAMPLES)
def test_examples_run(page, language, tmp_path):
    (tmp_path / "model.tflite").write_bytes(example_model())
    (tmp_path / "conv.tflite").write_bytes(convolution_model())
    for make in (detector, encoder, decoder):
        (tmp_path / f"{make.__name__}.tflite").write_bytes(make())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = [*INTERPRETERS[language], code_of(page, language)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    if page.stem == "arm":
        image = np.fromfile(tmp_path / "image.rgb", np.uint8).reshape(1, 32, 32, 3)
        (scores,) = litert(example_model()).run([image])
        assert f"class {scores.argmax()}, score {scores.max():.3f}" in done.stdout.decode()
    if page.stem == "architecture":
        assert_forms_are_real(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_operator_page_is_current():
    remedy = "run: python tests/operator_page.py"
    assert operator_page.PAGE.read_text() == operator_page.page(), remedy
