"""Folders of classes and tables that list files. Each image is one grey level, which tells which it is."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

import hkm

FILES = {"cat/a.png": 10, "cat/deep/b.PNG": 20, "chien é/c d.png": 30}


def write(folder, files):
    for name, level in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 3), level).save(folder / name, "PNG")
    return folder


def pairs(data):
    return [(int(image[0, 0, 0]), label) for image, label in zip(data.X, data.y.tolist())]


def test_top_folders_are_classes_and_litter_is_ignored_without_a_word(tmp_path):
    write(tmp_path, {**FILES, ".ipynb_checkpoints/x.png": 1, "cat/.thumbs/x.png": 2, "__MACOSX/cat/a.png": 3})
    for litter in ("cat/._a.png", "cat/Thumbs.db", ".DS_Store", "cat/desktop.ini"):
        (tmp_path / litter).write_bytes(b"\0\5")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    data = hkm.read(str(tmp_path))
    assert pairs(data) == [(10, "cat"), (20, "cat"), (30, "chien é")]
    assert (data.names, data.kind, data.notes) == (tuple(FILES), "image", ())
    X, y = data
    assert X is data.X and y is data.y


def test_what_is_left_out_is_reported(tmp_path):
    write(tmp_path, {**FILES, "montage.png": 0})
    (tmp_path / "cat/e.heic").touch()
    data = hkm.read(tmp_path)
    assert len(data.X) == 3
    assert "cat/e.heic" in data.notes[0] and "montage.png" in data.notes[1]


def test_without_labels_every_image_of_a_tree_is_kept(tmp_path):
    write(tmp_path, {"train/a/1.png": 1, "test/2.png": 2, "3.png": 3})
    data = hkm.read(tmp_path, labels=False)
    assert (data.names, data.y) == (("3.png", "test/2.png", "train/a/1.png"), None)


def test_several_folders_are_joined_and_flat_ones_are_classes(tmp_path):
    write(tmp_path, {"cats/1.png": 1, "dogs/2.png": 2, "more/cats/3.png": 3})
    data = hkm.read([tmp_path / name for name in ("cats", "dogs", "more")])
    assert pairs(data) == [(1, "cats"), (2, "dogs"), (3, "cats")]


@pytest.mark.parametrize(
    ("files", "folders", "message"),
    [
        ([], [], "is empty"),
        (["a/1.png", "b/1.png"], ["c"], "class folder .*c is empty"),
        (["train/a/1.png", "train/b/1.png", "test/a/1.png"], [], "folder per class.*such as .*train"),
        (["seg_train/1.png", "Validation/1.png"], [], "folder per class"),
        (["all/a/1.png", "all/b/1.png"], [], "single class 'all'.*give .*all"),
        (["a/1.heic"], [], "only '.heic'"),
    ],
)
def test_a_folder_that_is_not_one_of_classes_is_named(tmp_path, files, folders, message):
    write(tmp_path, dict.fromkeys(files, 0))
    for folder in folders:
        (tmp_path / folder).mkdir()
    with pytest.raises(hkm.InputError, match=message):
        hkm.read(tmp_path)


def test_train_is_a_class_among_vehicles(tmp_path):
    assert pairs(hkm.read(write(tmp_path, {"bus/1.png": 1, "train/1.png": 2}))) == [(1, "bus"), (2, "train")]


def test_test_folders_may_lack_classes_and_spell_them_otherwise(tmp_path):
    train = hkm.read(write(tmp_path / "a", {"Café/1.png": 1, "dog/1.png": 2, "7/1.png": 3, "007/1.png": 4}))
    test = write(tmp_path / "b", {unicodedata.normalize("NFD", "café /1.png"): 1, "007/1.png": 4, "new/1.png": 5})
    (test / "dog").mkdir()
    assert pairs(hkm.read(test, like=train)) == [(4, "007"), (1, "Café"), (5, "new")]


def test_folder_names_can_be_amounts(tmp_path):
    write(tmp_path, {"0.5/1.png": 1, "12/1.png": 2})
    assert pairs(hkm.read(tmp_path, classify=False)) == [(1, 0.5), (2, 12.0)]


def test_a_misspelt_path_gets_the_near_match(tmp_path):
    with pytest.raises(hkm.InputError, match="does not exist. Did you mean 'photos'"):
        hkm.read(write(tmp_path / "photos", FILES).with_name("fotos"))


@pytest.mark.parametrize(
    "text",
    [
        "file,animal\nimages/a.png,cat\nimages/é b.png,dog\nimages/c.png,cat\n",
        "animal;file\ncat;a.png\ndog;é b.png\ncat;c.png\n",
        "images\\a.png,cat\nImages\\é B.PNG,dog\nimages\\c.png,cat\n",
        "\ufeffid,File,Label,seen\r\n1, a.png ,cat,x\r\n2,e\u0301 b.png,dog,y\r\n\r\n3,c.png,cat,z\r\n4,d.png,,z\r\n",
    ],
)
def test_a_table_of_file_names(tmp_path, text):
    write(tmp_path / "images", {"a.png": 1, "é b.png": 2, "c.png": 3})
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert pairs(hkm.read(tmp_path / "list.csv")) == [(1, "cat"), (2, "dog"), (3, "cat")]


def test_a_table_of_file_names_and_numbers(tmp_path):
    write(tmp_path, {"a.png": 1, "b.png": 2})
    (tmp_path / "list.csv").write_text("file,mass,age\na.png,1.5,30\nb.png,2.5,41.5\n")
    train = hkm.read(tmp_path / "list.csv", "Mass")
    assert (pairs(train), train.reading.classify) == ([(1, 1.5), (2, 2.5)], False)
    assert hkm.read(tmp_path / "list.csv").y is None
    assert hkm.read(tmp_path / "list.csv", "age", kind="table").X["mass"].tolist() == [1.5, 2.5]
    for text in ("file\nb.png\na.png\n", "b.png\na.png\n"):
        (tmp_path / "new.csv").write_text(text)
        assert np.asarray(hkm.read(tmp_path / "new.csv", like=train, labels=False).X)[:, 0, 0, 0].tolist() == [2, 1]


def test_listed_files_that_are_missing_or_in_two_places(tmp_path):
    write(tmp_path, {"one/a.png": 1, "one/b.png": 2, "two/a.png": 3, "two/b.png": 4})
    (tmp_path / "list.csv").write_text("file,label\na.png,x\nb.png,y\n")
    with pytest.raises(hkm.InputError, match="could be in .*one or in .*two.*--root"):
        hkm.read(tmp_path / "list.csv")
    assert pairs(hkm.read(tmp_path / "list.csv", root=tmp_path / "two")) == [(3, "x"), (4, "y")]
    (tmp_path / "two/b.png").unlink()
    with pytest.raises(hkm.InputError, match="1 file not found.*'b.png'"):
        hkm.read(tmp_path / "list.csv", root=tmp_path / "two")


def test_measurements_that_mention_absent_images_are_a_table(tmp_path):
    (tmp_path / "cells.csv").write_text("image,area,length,type\na.tif,1,2,x\nb.tif,3,4,y\n")
    assert hkm.read(tmp_path / "cells.csv", "type").kind == "table"


def test_license_is_a_class_as_a_folder_and_litter_as_a_file(tmp_path):
    write(tmp_path, {"License/1.png": 1, "passport/1.png": 2})
    (tmp_path / "LICENSE.txt").touch()
    data = hkm.read(tmp_path)
    assert (pairs(data), data.notes) == ([(1, "License"), (2, "passport")], ())


def test_class_folders_given_one_by_one_keep_their_subfolders(tmp_path):
    write(tmp_path, {"cats/1.png": 1, "cats/2.png": 2, "cats/more/3.png": 3, "dogs/4.png": 4, "dogs/boxes/4.xml": 0})
    assert pairs(hkm.read([tmp_path / "cats", tmp_path / "dogs"])) == [
        (1, "cats"),
        (2, "cats"),
        (3, "cats"),
        (4, "dogs"),
    ]


def test_numbered_splits_are_not_classes(tmp_path):
    with pytest.raises(hkm.InputError, match="folder per class"):
        hkm.read(write(tmp_path, {"train2017/1.png": 1, "val2017/1.png": 2}))


def test_classes_that_differ_only_in_case_are_pointed_out(tmp_path):
    data = hkm.read([write(tmp_path / "a", {"Cat/1.png": 1}), write(tmp_path / "b", {"cat/1.png": 2})])
    assert "'Cat', 'cat' differ only in letter case" in data.notes[0]


@pytest.mark.parametrize("name", ["1_5", "1,5", "nan"])
def test_a_folder_name_that_is_no_plain_number_is_not_an_amount(tmp_path, name):
    with pytest.raises(hkm.InputError, match=f"one label is '{name}'"):
        hkm.read(write(tmp_path, {f"{name}/1.png": 1, "2/1.png": 2}), classify=False)


def test_a_missing_label_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.zeros((3, 8, 8)), y=[0, np.nan, 1])
    with pytest.raises(hkm.InputError, match="label of item 2 is NaN"):
        hkm.read(tmp_path / "a.npz")


@pytest.mark.parametrize(("table", "message"), [("test.csv", "1 file not found"), ("labels.csv", "could be in")])
def test_a_missing_file_does_not_send_the_list_to_another_split(tmp_path, table, message):
    write(tmp_path, dict.fromkeys(["train/0.png", "train/1.png", "train/2.png", "test/0.png", "test/1.png"], 0))
    (tmp_path / table).write_text("file,label\n0.png,x\n1.png,y\n2.png,x\n")
    with pytest.raises(hkm.InputError, match=message):
        hkm.read(tmp_path / table)


@pytest.mark.parametrize("ids", [("a1", "b2", "c.3"), ("1", "2", "10"), ("001", "002", "010")])
def test_a_table_of_ids_that_lack_the_extension(tmp_path, ids):
    write(tmp_path / "images", {f"{ids[0]}.png": 1, f"{ids[1]}.JPG": 2, f"{ids[2]}.png": 3})
    (tmp_path / "list.csv").write_text("id,breed\n{},x\n{},y\n{},x\n".format(*ids))
    train = hkm.read(tmp_path / "list.csv")
    assert pairs(train) == [(1, "x"), (2, "y"), (3, "x")]
    assert hkm.read(tmp_path / "list.csv", "breed", kind="table").kind == "table"
    (tmp_path / "new.csv").write_text(f"id\n{ids[2]}\n{ids[0]}\n")
    assert np.asarray(hkm.read(tmp_path / "new.csv", like=train, labels=False).X)[:, 0, 0, 0].tolist() == [3, 1]
    write(tmp_path / "images", {f"{ids[0]}.bmp": 9})
    with pytest.raises(hkm.InputError, match="could be .*png or .*bmp"):
        hkm.read(tmp_path / "list.csv")


def test_the_first_id_is_not_lost_as_a_header(tmp_path):
    write(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3})
    (tmp_path / "list.csv").write_text("a,x\nb,y\nc,z\n")
    with pytest.raises(hkm.InputError, match="--no-header"):
        hkm.read(tmp_path / "list.csv")
    assert pairs(hkm.read(tmp_path / "list.csv", header=False)) == [(1, "x"), (2, "y"), (3, "z")]
