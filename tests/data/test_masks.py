import numpy as np
import pytest

from hkm import InputError
from hkm.data.masks import Masks

OUTLINE = np.eye(40, dtype=np.uint8)


def test_an_opaque_alpha_is_no_outline():
    opaque = np.dstack([255 * OUTLINE] * 3 + [np.full_like(OUTLINE, 255)])
    np.testing.assert_array_equal(Masks.checked([opaque], [(40, 40)]).get(0), OUTLINE)


def test_masks_that_cover_everything_do_not_pass_in_silence():
    with pytest.raises(InputError, match="nothing black or 0"):
        Masks.checked([1 + OUTLINE], [(40, 40)])
    with pytest.warns(UserWarning, match="inverted"):
        Masks.checked([1 - OUTLINE], [(40, 40)])
