import os
from unittest import mock

import pytest

from t7port.runtime.openmp import spin_briefly


@pytest.mark.parametrize(
    "before, after",
    [
        ({}, {"GOMP_SPINCOUNT": "20000"}),
        *[(own, own) for own in ({"GOMP_SPINCOUNT": "5"}, {"OMP_WAIT_POLICY": "active"})],
    ],
)
def test_spinning_is_shortened_unless_the_user_has_chosen(before, after):
    with mock.patch.dict(os.environ, before, clear=True):
        spin_briefly()
        assert dict(os.environ) == after
