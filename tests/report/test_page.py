import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from oracles.browser import CHROMIUM, chromium
from oracles.toys import bursts, marked_images, uneven_noise
from PIL import Image

import hkm
from hkm.machines.classification import reliability
from hkm.report.figures import number_text

CLASSES = np.array(["<script>document.title='run'</script>", '"><img src=x> $\\frac{$', "猫 &amp; {{ 7 * 7 }}"])


class Page(HTMLParser):
    """The elements with their attributes, and the pieces of text under the id of their section."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self.section = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.section = dict(attributes).get("id") if tag == "section" else self.section
        self.elements.append((tag, self.section, dict(attributes)))

    def handle_data(self, text):
        self.texts.setdefault(self.section, []).extend(filter(None, [text.strip()]))

    def pictures(self, section):
        return [attributes["src"] for tag, where, attributes in self.elements if (tag, where) == ("img", section)]


def written(model, tmp_path, **options):
    hkm.write_report(model, tmp_path / "report.html", **options)
    return Page((tmp_path / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    X, y = marked_images(90)
    y[7] = 0
    model, path = hkm.HKMClassifier(effort="low").fit(X, CLASSES[y]), tmp_path_factory.mktemp("report") / "page.html"
    hkm.write_report(model, path, X=X, names=[f"<b>{row}</b>\udcff.png" for row in range(90)], test_score=0.5)
    return model, path


def check(page, model):
    assert not [tag for tag, _, _ in page.elements if tag in ("script", "link", "iframe", "a")]
    assert all(attributes["src"].startswith("data:image/") for tag, _, attributes in page.elements if tag == "img")
    assert set(CLASSES) <= set(page.texts["classes"]) & set(page.texts["confusions"])
    assert f"{model.validation_score_:.1%}" in page.texts["estimate"] and "50.0%" in page.texts["test"]
    assert page.texts["labels"][2:5] == [CLASSES[0], f"→ {CLASSES[1]}", "<b>7</b>?.png"]
    assert [len(page.pictures(section)) for section in ("reliability", "curve", "labels")] == [1, 1, 8]
    assert len(page.pictures("templates")) >= 24 and {"none", "d4"} <= set(page.texts["symmetry"])


def test_the_page_stands_alone_and_names_stay_text(report):
    check(Page(report[1].read_text("utf-8")), report[0])


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_chromium_shows_it_with_every_picture(report, tmp_path):
    command = chromium(tmp_path / "profile")
    # The page allows no script, so a copy without that rule is asked what the browser made of it.
    probe = """<script>onload = () => document.body.dataset.found = [document.title,
        [...document.images].filter(image => !image.naturalWidth).length,
        [document.documentElement, ...document.querySelectorAll("section")]
            .filter(box => box.scrollWidth > box.clientWidth).length]</script>"""
    html = re.sub("<meta http-equiv.*", "", report[1].read_text("utf-8")).replace("</body>", f"{probe}</body>")
    (tmp_path / "probed.html").write_text(html, "utf-8")
    command += ["--window-size=1200,900", "--dump-dom", f"--screenshot={tmp_path / 'shot.png'}"]
    shown = subprocess.run(
        [*command, (tmp_path / "probed.html").as_uri()], capture_output=True, timeout=180, check=True
    )
    dom = shown.stdout.decode()
    assert 'data-found="hkm report,0,0"' in dom
    check(Page(dom[: dom.rindex("<script>onload")]), report[0])
    pixels = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))
    assert np.all(pixels == (37, 99, 235), axis=2).mean() > 0.002


def test_regression_gets_its_own_plots(tmp_path):
    X, y = uneven_noise(80)
    X = pd.DataFrame(X, columns=["<i>a", "b", "c"])
    page = written(hkm.HKMRegressor(effort="low").fit(X, np.column_stack([y, -y])), tmp_path, X=X)
    assert len(page.pictures(None)) == 4 and len(page.pictures("curve")) == 1
    assert not {"confusions", "templates", "symmetry"} & set(page.texts)
    assert any(text.startswith("<i>a: ") for text in page.texts["labels"])


def test_a_suspicious_row_shows_its_name_its_weightiest_columns_and_plain_numbers(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 8))).add_prefix("c")
    y = np.where(np.arange(100) == 5, 1_250_000, 500_000 + 100_000 * X["c7"])
    model, names = hkm.HKMRegressor(effort="low").fit(X, y), pd.Series(range(100), range(99, -1, -1)).astype(str)
    page = written(model, tmp_path, X=X[X.columns[::-1]], names=names)
    given, _, name, first = page.texts["labels"][2:6]
    assert (given, name, first) == ("1,250,000", "5", f"c7: {X['c7'][5]:.5g}")
    assert not [text for texts in page.texts.values() for text in texts if "e+0" in text]
    with pytest.raises(hkm.InputError, match="at most 1"):
        hkm.write_report(model, tmp_path / "other.html", test_score=93)


def test_amounts_have_an_exponent_only_when_tiny_or_vast():
    values = [0.12345, 2013.0, 9999.7, -241_234.5, 3e-7, 5e15]
    assert list(map(number_text, values)) == ["0.1235", "2013", "10,000", "-241,234", "3e-07", "5e+15"]


def test_series_are_drawn_and_a_model_without_examples_says_why_it_has_no_curve(tmp_path):
    X, y = bursts(30)
    page = written(hkm.HKMClassifier(kind="series", effort="low", keep_examples=False).fit(X, y), tmp_path, X=X)
    assert len(page.pictures("labels")) == 8 and page.pictures("templates")
    assert "keeps none" in page.texts["curve"][1]


def test_many_classes_and_hardly_any_examples(tmp_path):
    X = np.random.default_rng(0).normal(size=(80, 2))
    page = written(hkm.HKMClassifier(effort="low").fit(X, np.arange(80) % 40), tmp_path)
    assert (
        page.texts["classes"][0] == "The hardest classes" and "This model may be no better." in page.texts["estimate"]
    )
    assert "too few" in written(hkm.HKMRegressor(effort="low").fit(X[:3], X[:3, 0]), tmp_path).texts["curve"][1]
    with pytest.raises(hkm.InputError, match="HKMClassifier"):
        hkm.write_report(hkm.KNNClassifier(), tmp_path / "other.html")


def test_reliability():
    chances = np.array([[1, 0], [0.96, 0.04], [0.45, 0.55]])
    np.testing.assert_allclose(reliability(chances, np.array([0, 1, 1])), [[1, 2], [0.55, 0.98], [1, 0.5]])


def test_more_labels_are_not_urged_on_a_perfect_score(tmp_path):
    X = np.random.default_rng(0).normal(size=(90, 2)) + 30 * (y := np.arange(90) % 2)[:, None]
    page = written(hkm.HKMClassifier(effort="low").fit(X, y), tmp_path)
    assert "Not by this measure, which is at its top." in page.texts["curve"]
