"""The file of a checkpoint, when it is damaged, and when savers are killed or meet."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal

from fastada import AdaGrad
from fastada.optimizers import archive


def test_no_wrong_or_missing_byte_is_believed(tmp_path):
    path, saved = tmp_path / "state", AdaGrad(np.zeros(3))
    saved.step(np.arange(3.0))
    saved.save(path)
    whole = path.read_bytes()
    spoiled = [whole[:end] for end in range(0, len(whole), 7)]
    for k, byte in enumerate(whole):
        spoiled += [whole[:k] + bytes([byte ^ bits]) + whole[k + 1 :] for bits in (1, 0x8C)]
    refused, fresh = 0, AdaGrad(np.zeros(3)).state_dict()
    optimizer = AdaGrad(np.zeros(3))
    for contents in spoiled:
        path.write_bytes(contents)
        try:
            optimizer.load(path)
        except ValueError:
            refused += 1
            assert_equal(optimizer.state_dict(), fresh)
        else:  # The byte was a date, or the like.
            assert_equal(optimizer.state_dict(), saved.state_dict())
            optimizer.load_state_dict(fresh)
    assert refused > 0.8 * len(spoiled)


def test_an_option_of_the_wrong_type_is_damage(tmp_path):
    optimizer = AdaGrad(np.zeros(3))
    saved = optimizer.state_dict()
    saved["options"]["eps"] = None
    archive.write(tmp_path / "state", saved)
    with pytest.raises(ValueError, match=r"damaged.*eps"):
        optimizer.load(tmp_path / "state")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_save_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    path, optimizer = tmp_path / "s[1].npz", AdaGrad(np.zeros(3))

    def die_saving():
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        optimizer.save(path)

    child = multiprocessing.get_context("fork").Process(target=die_saving)
    child.start()
    child.join()
    assert len(list(tmp_path.iterdir())) == 1
    (notes := tmp_path / f".{path.name}.notes").touch()
    optimizer.save(path)
    assert set(tmp_path.iterdir()) == {path, notes}


def test_savers_do_not_harm_each_other(tmp_path):
    def save_and_read(k):
        archive.write(tmp_path / "state", {"k": k, "state": {"a": {"b": np.full(10_000, k)}}})
        found = archive.read(tmp_path / "state", lambda header: None)
        return np.all(found["state"]["a"]["b"] == found["k"])

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(save_and_read, range(60)))
    assert os.listdir(tmp_path) == ["state"]
