"""Ctrl-C, kill -9 and a full disk, each the real thing, in a process of its own."""

import os
import signal
import time

import pytest

import briskfit as bf
from briskfit import layers
from nn.support import assert_same_bits
from persistence.support import small
from process.support import finished, python, started

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def test_ctrl_c_ends_a_long_epoch_at_a_whole_step_and_training_goes_on():
    source = """
        import copy, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = classifier(layers.Dense(400, "relu"), layers.Dense(400), layers.Dropout(0.1))
        x, y = labelled(1_000_000)
        options = {"shuffle": False, "verbose": 0}
        model.fit(x[:320], y[:320], **options)
        twin = copy.deepcopy(model)
        try:
            announce = bf.callbacks.LambdaCallback(lambda *_: print("training"))
            model.fit(x, y, callbacks=[announce], **options)
        except KeyboardInterrupt:
            rows = 32 * (model.optimizer.iterations - 10)
        assert 0 < rows < len(x)
        twin.fit(x[:rows], y[:rows], **options)
        for each in (model, twin):
            each.fit(x[:320], y[:320], **options)
        assert_same_bits(model.get_weights(), twin.get_weights())
    """
    with started(source) as child:
        assert child.stdout.readline() == "training\n"
        time.sleep(0.4)
        child.send_signal(signal.SIGINT)
        finished(child)


def test_kill_9_during_a_save_leaves_the_old_file_whole(tmp_path):
    source = f"""
        import os, resource, signal
        model = bf.Sequential([bf.Input((2000,)), layers.Dense(2000, kernel_initializer="ones")])
        model.save(path := {str(path := tmp_path / "model.safetensors")!r})
        model.set_weights([weight + 1 for weight in model.get_weights()])
        # The kernel signals when a file reaches the limit, so the kill is sure to be in mid-write.
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000, 8_000_000))
        model.save(path)
    """
    with started(source) as child:
        assert child.wait(120) == -signal.SIGKILL
    assert [file.stat().st_size for file in tmp_path.iterdir() if file != path] == [8_000_000]
    assert (bf.load(path).get_weights()[0] == 1).all()


def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_no_other(tmp_path):
    model = small(layers.Dense(3))
    model.save(path := tmp_path / "model.safetensors")
    printed = python(f"""
        import errno, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            bf.Sequential([bf.Input((500,)), layers.Dense(500)]).save({str(path)!r})
        except bf.BriskfitError as error:
            print(isinstance(error, OSError), errno.errorcode[error.errno])
    """)
    assert printed == "True EFBIG" and list(tmp_path.iterdir()) == [path]
    assert_same_bits(bf.load(path).get_weights(), model.get_weights())
