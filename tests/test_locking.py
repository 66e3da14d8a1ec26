import errno
import os

import pytest

from t7port import locking
from t7port.errors import InputError
from t7port.locking import locked_folder


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS])
def without_flock(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(locking.fcntl, "flock", refuse)
    monkeypatch.setattr(locking, "HEARTBEAT", 0.03)


def test_without_flock_a_folder_still_has_one_user_at_a_time(without_flock, tmp_path):
    for _ in range(2):
        with locked_folder(tmp_path), pytest.raises(InputError, match="another process"), locked_folder(tmp_path):
            pass


def test_without_flock_the_lock_of_a_process_that_died_on_another_host_is_taken_over(without_flock, tmp_path):
    with locked_folder(tmp_path):
        left_behind = (tmp_path / ".lock").read_bytes()
    (tmp_path / ".lock").write_bytes(left_behind)
    with locked_folder(tmp_path):
        assert (tmp_path / ".lock").read_bytes() not in (left_behind, b"")
