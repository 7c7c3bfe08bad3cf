import errno
import os

import pytest

from hypexp.errors import UserError
from hypexp.files import atomic_write, write_text
from hypexp.jobs.messages import short_message


@pytest.fixture(params=["unnamed files", "no links", "no unnamed files"])
def folder(request, tmp_path, monkeypatch):
    def forbidden(*args, **kwargs):
        raise PermissionError

    if request.param == "no links":
        monkeypatch.setattr(os, "link", forbidden)
    if request.param == "no unnamed files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return tmp_path


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    path = folder / "file"
    write_text(path, "first")
    write_text(path, "second")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"third")
        raise KeyboardInterrupt
    assert (list(folder.iterdir()), path.read_text()) == ([path], "second")
    (plain := folder / "plain").touch()
    assert path.stat().st_mode == plain.stat().st_mode


def test_a_full_disk_is_named_whatever_was_blamed_for_it():
    error = UserError("The weights could not be loaded. Check the connection.")
    error.__cause__ = OSError(errno.ENOSPC, "No space left on device")
    assert short_message(error, object).startswith("The disk is full")
