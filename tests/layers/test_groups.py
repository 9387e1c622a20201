import numpy as np
import pytest

import hkm
from hkm import Group

IMAGE = np.arange(16.0).reshape(1, 4, 4, 1) + 1


def orbit(name, batch):
    return {item.tobytes() for item in Group(name).orbit(batch)[0]}


@pytest.mark.parametrize(
    ("name", "order"), [("flip", 2), ("flips", 4), ("c2", 2), ("c4", 4), ("d4", 8), ("shifts", 16), ("d4+negate", 16)]
)
def test_named_groups_are_closed(name, order):
    whole = orbit(name, IMAGE)
    assert len(whole) == order
    assert all(orbit(name, Group(name).act(IMAGE, element)) == whole for element in range(order))


def test_flip_is_left_to_right():
    np.testing.assert_array_equal(Group("flip").act(IMAGE, 1)[0, 0, :, 0], [4, 3, 2, 1])


def test_interpolated_turns_move_a_smooth_bump():
    y, x = np.mgrid[-15:16, -15:16]

    def bump(angle):
        return np.exp(-((x - 8 * np.cos(angle)) ** 2 + (y + 8 * np.sin(angle)) ** 2) / 18)[None, ..., None]

    for element in range(6):
        error = Group("c6").act(bump(0), element) - bump(element * np.pi / 3)
        assert np.abs(error[0, np.hypot(x, y) < 15]).max() < 0.04  # corners are filled by mirroring


def test_given_groups_act_as_their_permutations():
    rolls = np.array([np.roll(np.arange(3), shift) for shift in range(3)])
    x = np.array([[1.0, 2.0, 4.0]])
    for group in (Group(permutations=rolls), Group(matrices=np.eye(3)[rolls])):
        np.testing.assert_array_equal(group.orbit(x)[0], x[0][rolls])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"permutations": [[0, 1, 2], [1, 2, 0]]}, "closed"),
        ({"permutations": [[0, 0, 2]]}, "once"),
        ({"matrices": [np.eye(2), [[0, -1], [1, 0]]]}, "closed"),
        ({"matrices": [2 * np.eye(2)]}, "orthogonal"),
        ({"name": "rotations"}, "no group"),
        ({"name": "c1000"}, "limit"),
    ],
)
def test_what_is_no_group(arguments, message):
    with pytest.raises(hkm.InputError, match=message):
        Group(**arguments)
