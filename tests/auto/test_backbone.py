import json
import pickle
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from oracles.backbones import DEVIATION, MEAN, downloaded, tiny
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from typer.testing import CliRunner

import hkm
from hkm.auto.head import unit_gram
from hkm.auto.image.backbone_search import mix
from hkm.cli import app
from hkm.machines.regression import Regression

DIGITS = load_digits()
X, Y = (15 * DIGITS.images[:90]).astype(np.uint8), DIGITS.target[:90]


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder(transformers, tmp_path_factory):
    return tiny(transformers, tmp_path_factory.mktemp("vit"))


def fit(backbone, X=X, y=Y, **options):
    return hkm.HKMClassifier(backbone=str(backbone), **{"effort": "low", "symmetry": "flip", **options}).fit(X, y)


@pytest.fixture(scope="module")
def model(folder):
    return fit(folder)


def stages(model, images):
    return model.model_.backbone(model.model_.inputs(images)[:])


def test_it_learns_and_is_invariant(model, folder):
    others = (15 * DIGITS.images[90:200]).astype(np.uint8)
    assert model.score(others, DIGITS.target[90:200]) > 0.8
    assert model.symmetry_ == "flip" and str(folder) in model.choices_["backbone"]
    for plain, mirrored in zip(stages(model, others), stages(model, others[:, :, ::-1])):
        np.testing.assert_allclose(plain, mirrored, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(others), model.predict_proba(others[:, :, ::-1]), atol=1e-4)


def test_the_diagnostics_see_through_a_backbone(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("hkm.auto.image.backbone.mix", lambda grams, task: np.full(len(grams), 1 / len(grams)))
    images, labels = X.copy(), Y.copy()
    images[80], labels[80], labels[10] = X[3, :, ::-1], Y[3], 4
    model = fit(folder, images, labels)
    assert model.label_issues()[0] == 10 and model.choices_["copies"].startswith("1 found")
    (one,) = model.explain(X[20:21], count=90)
    assert sum(each.part for each in one.supporting + one.opposing) == pytest.approx(one.score, abs=5e-3)
    assert one.evidence.sum() + one.blank == pytest.approx(one.score, abs=1e-3)
    assert np.median(model.novelty(240 - X[:9])) > 95 > np.median(model.novelty(X[:9]))
    hkm.write_report(model, tmp_path / "report.html", X=images)
    assert "example 10" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("kind", ["vit", "resnet"])
@pytest.mark.parametrize("scale", [None, 1 / 255, 1.0], ids=["bytes", "0 to 1", "0 to 255"])
def test_the_features_are_the_models_own_under_its_own_preprocessing(transformers, tmp_path, kind, scale):
    torch, images = pytest.importorskip("torch"), np.random.default_rng(0).integers(0, 250, (12, 16, 16, 3), np.uint8)
    given = images if scale is None else images * scale
    found = stages(fit(tiny(transformers, tmp_path, kind), given, np.arange(12) % 2, symmetry=None), given)[-1]
    pixels = torch.tensor((images / 255 - MEAN) / DEVIATION, dtype=torch.float32).movedim(-1, 1)
    with torch.no_grad():
        last = transformers.AutoModel.from_pretrained(tmp_path, use_kernels=False)(pixels).last_hidden_state.numpy()
    if kind == "vit":
        np.testing.assert_allclose(found, np.hstack([last[:, 0], last[:, 1:].mean(axis=1)]), atol=1e-3)
    else:
        np.testing.assert_allclose(found, last.mean((2, 3)) / np.sqrt(last.mean((2, 3)) + 1e-3), atol=1e-3)


def test_votes_go_to_the_blocks_that_know_the_answer():
    first, noise, second = np.random.default_rng(0).normal(size=(3, 150, 4)).astype(np.float32)
    votes = mix([unit_gram(each) for each in (first, noise, second)], Regression(np.float64(first + second)[:, :1]))
    assert votes[1] == 0 and votes[0] > 0 and votes[2] > 0


def test_features_do_not_depend_on_the_threads_and_leave_pytorchs_own_alone(model):
    torch = pytest.importorskip("torch")
    before, wanted = torch.get_num_threads(), model.model_.features(X)
    with hkm.resources(threads=3):
        np.testing.assert_array_equal(model.model_.features(X), wanted)
    assert torch.get_num_threads() == before


def test_regression_and_like(model, folder):
    again = hkm.HKMRegressor().fit(X, X.mean(axis=(1, 2)), like=model)
    assert again.model_.backbone is model.model_.backbone and again.validation_score_ > 0.3
    chained = hkm.HKMClassifier().fit(X, Y, like=again)
    assert (
        chained.model_.backbone is model.model_.backbone and chained.choices_["backbone"] == model.choices_["backbone"]
    )
    with pytest.raises(hkm.InputError, match="brings its own backbone"):
        hkm.HKMClassifier(backbone="someone/other").fit(X, Y, like=model)
    with pytest.raises(hkm.InputError, match="no backbone"):
        hkm.HKMClassifier(backbone=str(folder)).fit(X, Y, like=hkm.HKMClassifier(effort="low").fit(X, Y))


def test_a_saved_model_holds_no_weights_and_refuses_others(transformers, tmp_path, monkeypatch):
    own = tiny(transformers, tmp_path / "first" / "vit")
    model, path = fit(own), tmp_path / "model.hkm"
    wanted = model.predict_proba(X[:5])
    hkm.save(model, path)
    assert b"transformers" not in pickle.dumps(model)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X[:5]), wanted)
    np.testing.assert_array_equal(hkm.load(path).predict_proba(X[:5]), wanted)

    tiny(transformers, own, seed=1)
    with pytest.raises(hkm.InputError, match="other weights"):
        hkm.load(path).predict(X[:5])
    shutil.rmtree(own)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hkm.InputError, match="a folder named 'vit' in the working directory"):
        hkm.load(path).predict(X[:5])
    tiny(transformers, tmp_path / "vit", max_shard_size="20KB")
    np.testing.assert_allclose(hkm.load(path).predict_proba(X[:5]), wanted, atol=1e-5)


def test_every_command_works_on_a_backbone(folder, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    data, path = tmp_path / "digits", tmp_path / "model.hkm"
    for row in np.flatnonzero(Y < 3):
        (data / str(Y[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[row]).save(last := data / str(Y[row]) / f"{row}.png")
    run("fit", data, "-o", path, "--backbone", folder, "--effort", "low")
    assert "fingerprint" in run("info", path)
    assert json.loads(run("evaluate", path, data, "--json"))["accuracy"] == 1
    assert "novelty" in run("predict", path, data, "--novelty").splitlines()[0]
    assert last.name in run("explain", path, last)


def edit_config(**changes):
    def edit(folder):
        (folder / "config.json").write_text(json.dumps({**json.loads((folder / "config.json").read_text()), **changes}))

    return edit


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "cannot be loaded"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "image processor"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (edit_config(num_hidden_layers=3), "lacks 16 of the model's weights"),
        (edit_config(model_type="mine", auto_map={"AutoConfig": "mine.Config"}), "runs no code"),
        (edit_config(model_type="yoso"), "does not take images"),
        (edit_config(model_type="timm_backbone", backbone="resnet18"), "built on another model"),
        (lambda folder: (folder / "config.json").write_text("[1"), "damaged config.json"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused(folder, tmp_path, change, words):
    shutil.copytree(folder, tmp_path / "copy")
    (tmp_path / "copy" / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change(tmp_path / "copy")
    with pytest.raises(hkm.InputError, match=words):
        fit(tmp_path / "copy")
    assert not (tmp_path / "ran").exists()


def test_an_empty_name_is_not_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(hkm.InputError, match="name is empty"):
        fit("")


def test_other_bands_are_refused():
    with pytest.raises(hkm.InputError, match="grey or RGB"):
        fit("any", np.ones((90, 8, 8, 5)))


def test_no_network_is_named(transformers, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(hkm.InputError, match="not on this machine, and Hugging Face cannot be reached"):
        fit("facebook/dinov2-small")


@pytest.mark.parametrize(
    ("kind", "words"), [("RepositoryNotFound", "no public"), ("HfHubHTTP", r"status 404\). Check")]
)
def test_an_unknown_name_is_named(transformers, monkeypatch, kind, words):
    def refuse(*names, revision, local_files_only):
        failure = getattr(pytest.importorskip("huggingface_hub.errors"), f"{kind}Error")
        answer = SimpleNamespace(status_code=404, headers={}, request=None)
        raise FileNotFoundError() if local_files_only else failure("no", response=answer)

    monkeypatch.setattr("hkm.torch.hub.hf_hub_download", refuse)
    with pytest.raises(hkm.InputError, match=words):
        fit("someone/dino")


WITHOUT = """
import sys, numpy as np, hkm, hkm.auto
assert "torch" not in sys.modules

class Missing:
    def find_spec(self, name, *rest):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing())
for use in (lambda: hkm.torch, lambda: hkm.HKMClassifier(backbone="a/b").fit(np.ones((4, 8, 8)), [0, 1, 0, 1])):
    try:
        use()
    except (ImportError, hkm.InputError) as error:
        print(error)
"""


def test_the_core_imports_no_pytorch_and_a_missing_extra_is_named():
    said = subprocess.run([sys.executable, "-c", WITHOUT], capture_output=True, text=True, check=True).stdout
    assert "extra 'torch'" in said and "extra 'backbones'" in said


def test_a_real_backbone_gives_its_publishers_features_and_tells_two_photographs_apart(transformers):
    torch, name, rng = pytest.importorskip("torch"), downloaded("facebook/dinov2-small"), np.random.default_rng(0)
    corners = rng.integers([100, 200], [200, 300], (16, 2))
    photographs, y = load_sample_images().images, np.arange(16) % 2
    crops = np.stack([photographs[k][top : top + 154, left : left + 154] for k, (top, left) in zip(y, corners)])
    model = fit(name, crops[:10], y[:10], symmetry=None)
    assert model.score(crops[10:], y[10:]) == 1

    processor, dino = (
        transformers.AutoImageProcessor.from_pretrained(name, local_files_only=True),
        transformers.AutoModel.from_pretrained(name, local_files_only=True, use_kernels=False),
    )
    pixels = processor(Image.fromarray(crops[0]), do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        found = torch.from_numpy(stages(model, crops[:1])[-1][:, :384]) * dino.layernorm.weight + dino.layernorm.bias
        np.testing.assert_allclose(found, dino(**pixels).pooler_output, atol=2e-3)


def test_changed_settings_of_a_backbone_get_a_warning(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "own")
    hkm.save(fit(tmp_path / "own", X[:30], Y[:30] % 2), tmp_path / "m.hkm")
    config = tmp_path / "own" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"}))
    with pytest.warns(UserWarning, match="config.json"):
        hkm.load(tmp_path / "m.hkm").predict(X[:2])
