import copy
import json
import pickle
import pickletools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from oracles import schema

import hkm
from hkm.auto.scaler import Scaler
from hkm.kernels import Gaussian
from hkm.runtime.codec import decode, encode, stored
from hkm.schema import binding as bindings
from hkm.schema.areas import RECORDS
from hkm.schema.migrations import STEPS
from hkm.schema.records import FORMAT, Field, Record

X = np.random.default_rng(0).normal(size=(12, 3))
LISTINGS = sorted(Path(__file__).parent.glob("*/fields.json"))


@stored(
    Record(
        "TestRuler",
        "A record from another package",
        step=Field("The distance between marks", attribute="_spacing"),
        unit=Field("Its unit", default="inch"),
    )
)
@dataclass(frozen=True)
class Ruler:
    _spacing: float
    unit: str = "mm"

    @cached_property
    def marks(self):
        return (step * self._spacing for step in range(3))  # a generator cannot be pickled


class Wider(Gaussian):
    def __init__(self, factor=2.0):
        super().__init__(scale=factor)
        self.factor = factor


@stored
class OwnRidge(hkm.KernelRidgeClassifier):
    pass


class Noted(hkm.KNNDensity):
    def __getstate__(self):
        return {name: part for name, part in super().__getstate__().items() if name != "handle"}


def breaches(listing):
    """How today's schema would fail the files whose names are listed."""
    present = schema.own_bindings()
    for record, names in listing["records"].items():
        if (binding := present.get(record)) is None:
            yield f"{record} is gone"
            continue
        names, parameters = set(names), schema.parameters(binding)
        for change in (change for step in range(listing["format"], FORMAT) for change in STEPS[step]):
            if change.concerns(record) and names >= set(change.old):
                names = names - set(change.old) | set(change.new)
        for name in sorted(names - {*binding.fields, *parameters}):
            yield f"{record}.{name} is gone, with no migration"
        for name in sorted({*binding.record.fields, *parameters} - names):
            declared = binding.declared and name not in parameters
            if not (binding.fields[name].has_default if declared else name in binding.argument_defaults):
                yield f"{record}.{name} is new, with no default"


@pytest.mark.parametrize("path", LISTINGS, ids=lambda path: path.parent.name)
def test_no_released_field_is_lost_and_new_ones_have_defaults(path):
    assert list(breaches(json.loads(path.read_text()))) == []


def test_a_renamed_field_would_be_noticed():
    listing = {"format": 1, "records": {"LeftOut": ["indices", "scores"], "Leftover": []}}
    assert list(breaches(listing)) == [
        "LeftOut.indices is gone, with no migration",
        "LeftOut.rows is new, with no default",
        "Leftover is gone",
    ]


def test_records_and_classes_go_together():
    own = schema.own_bindings()
    assert RECORDS.keys() - own.keys() == set()
    public = ("hkm.layers.", "hkm.kernels.")
    assert [name for name, each in own.items() if not (each.declared or each.cls.__module__.startswith(public))] == []


def test_the_manual_lists_every_record():
    assert schema.PAGE.read_text("utf-8").partition(schema.MARK)[2] == schema.tables(), "run tests/oracles/schema.py"


def test_a_class_that_disagrees_with_its_record_is_refused():
    @dataclass
    class Odd:
        size: int

    with pytest.raises(TypeError, match=r"Only the class has \['size'\], and only the record has \['length'\]"):
        stored(Record("TestOdd", "", length=""))(Odd)
    with pytest.raises(TypeError, match="two stored classes are named Head"):
        stored(Record("Head", "", size=""))(Odd)


def test_stored_names_are_apart_from_the_names_in_code(tmp_path):
    assert encode(Ruler(2.0)) == {"type": "TestRuler", "step": 2.0, "unit": "mm"}
    assert decode({"type": "TestRuler", "step": 2.0}) == Ruler(2.0, "inch")
    ruler = Ruler(2.0)
    assert ruler.marks
    hkm.save(ruler, tmp_path / "ruler.hkm")
    assert hkm.load(tmp_path / "ruler.hkm") == pickle.loads(pickle.dumps(ruler)) == ruler
    assert b"_spacing" not in pickle.dumps(ruler)


def test_kept_bytes_are_read_with_their_own_step():
    ones = {"type": "array", "dtype": "float32", "shape": [1], "items": [1]}
    tree, kept = {"type": "Scaler", "mean": ones, "scale": ones, "weight": ones}, np.array([[24]], np.int8)
    assert decode(tree, version=1).from_bytes(kept, slice(None)) == pytest.approx(2)
    coarse = decode(tree | {"step": 0.5})
    assert isinstance(coarse, Scaler)
    assert coarse.from_bytes(kept, slice(None)) == 12
    assert coarse.to_bytes(np.array([[13.0], [1e3]])).tolist() == [[24], [127]]


def test_pickles_name_no_class_and_hold_no_cache():
    for name in ("image_files", "table_file", "ridge_sum", "activations"):
        path = Path(__file__).with_name("format1") / f"{name}.hkm"
        texts = {text for _, text, _ in pickletools.genops(pickle.dumps(hkm.load(path))) if isinstance(text, str)}
        assert {text for text in texts if text.startswith("hkm.")} == {"hkm.schema.binding"}, path.name
        assert {"rebuild", bindings.FORMAT_KEY} <= texts
    model = hkm.KNNDensity().fit(X)
    assert "_search" in vars(model)
    again = pickle.loads(pickle.dumps(model))
    assert "_search" not in vars(again)
    np.testing.assert_array_equal(again.score_samples(X), model.score_samples(X))


def test_no_stored_class_has_a_way_of_its_own_that_forgets_the_format():
    for name, binding in schema.own_bindings().items():
        assert binding.cls.__getstate__ is bindings.get_state or name == "ImageFile", name
        assert binding.cls.__reduce__ is object.__reduce__, name


def test_a_pickle_gets_the_parameters_that_it_lacks_and_a_later_one_is_refused(monkeypatch):
    model = hkm.KNNDensity(k=3)
    del model.k
    assert pickle.loads(pickle.dumps(model)).k == "sqrt"
    with monkeypatch.context() as patch:
        patch.setattr(bindings, "FORMAT", FORMAT + 1)
        later = pickle.dumps(model)
    with pytest.raises(pickle.UnpicklingError, match="Upgrade hkm"):
        pickle.loads(later)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_subclasses_and_attributes_of_ones_own_survive(duplicate):
    kernel = duplicate(Wider(3.0))
    assert (type(kernel), kernel.factor, kernel.scale) == (Wider, 3.0, 3.0)
    model = Noted(k=2).fit(X)
    model.note, model.handle = "mine", lambda: None
    again = duplicate(model)
    assert (type(again), again.note, again.k_, hasattr(again, "handle")) == (Noted, "mine", 2, False)


def test_routing_requests_are_pickled_and_cloned_and_do_not_hinder_saving(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = hkm.HKMClassifier(effort="low").set_fit_request(groups=True)
        for again in (pickle.loads(pickle.dumps(model)), sklearn.clone(model), copy.deepcopy(model)):
            assert again.get_metadata_routing().fit.requests["groups"] is True
        hkm.save(model, tmp_path / "model.hkm")
    assert hkm.load(tmp_path / "model.hkm").effort == "low"


def test_a_file_keeps_the_chosen_output_and_warns_of_what_it_leaves_out(tmp_path):
    model = hkm.ZCA().set_output(transform="pandas").fit(X)
    model.note = "mine"
    with pytest.warns(UserWarning, match="no place for note"):
        hkm.save(model, tmp_path / "model.hkm")
    again = hkm.load(tmp_path / "model.hkm")
    pd.testing.assert_frame_equal(again.transform(X), model.transform(X))
    assert not hasattr(again, "note")


def test_unknown_fitted_attributes_come_back_only_from_format_1():
    tree = {"type": "ZCA", "parameters": {}, "fitted": {"note": "mine"}}
    assert decode(tree, version=1).note == "mine"
    with pytest.raises(hkm.InputError, match="no note in a ZCA. Upgrade"):
        decode(tree)


def test_a_stored_subclass_migrates_as_its_base_and_keeps_its_own_attributes():
    model = decode({"type": "OwnRidge", "parameters": {}, "fitted": {"sharpness_": 4.0, "_own": 1}}, version=1)
    again = decode(encode(model))
    assert (type(again), again.temperature_, again._own) == (OwnRidge, 0.25, 1)


def test_many_texts_stay_out_of_the_header(tmp_path):
    names = ("", "é\0", "\ud83d", "\ude00", "😀", *(f"parts/{number}.png" for number in range(20_000)))
    model = hkm.HKMClassifier()
    model.example_names_, model.classes_, model.feature_names_in_ = names, np.array(names[2:]), np.array(names, object)
    hkm.save(model, path := tmp_path / "model.hkm")
    assert int.from_bytes(path.read_bytes()[:8], "little") < 3000
    again = hkm.load(path)
    assert again.example_names_ == names
    np.testing.assert_array_equal(again.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(again.feature_names_in_, model.feature_names_in_, strict=True)
