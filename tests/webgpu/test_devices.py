"""Listing and choosing adapters, and the errors when one is missing or fails."""

import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import briskfit as bf
from briskfit.backends import get_backend
from briskfit.backends.webgpu import adapters
from briskfit.errors import ArgumentError, DeviceError, LimitError
from nn.support import assert_same_bits, classifier, labelled, normal


@pytest.fixture
def machine(monkeypatch):
    """Stands in for `wgpu` on a machine with the given adapters, or for its absence."""

    def install(found):
        listed = [
            SimpleNamespace(
                info={"device": name, "adapter_type": kind, "backend_type": interface},
                features=adapters.WIDE_FLOATS if interface == "Vulkan" else set(),
            )
            for name, kind, interface in found or ()
        ]
        module = SimpleNamespace(gpu=SimpleNamespace(enumerate_adapters_sync=lambda: listed))
        monkeypatch.setitem(sys.modules, "wgpu", None if found is None else module)
        adapters.find_adapters.cache_clear()

    yield install
    adapters.find_adapters.cache_clear()


def test_hardware_comes_first_and_can_be_chosen_by_number_or_name(machine):
    machine(
        [
            ("llvmpipe", "CPU", "Vulkan"),
            ("Intel Iris", "IntegratedGPU", "D3D12"),
            ("NVIDIA RTX 4070", "Unknown", "OpenGL"),
            ("NVIDIA RTX 4070", "DiscreteGPU", "Vulkan"),
        ]
    )
    assert bf.devices()[0].name == "cpu"
    assert bf.devices()[1:] == [
        ("webgpu", "NVIDIA RTX 4070, Vulkan", "discrete GPU", True),
        ("webgpu:1", "Intel Iris, D3D12", "integrated GPU", False),
        ("webgpu:2", "llvmpipe, Vulkan", "software", True),
    ]
    assert list(map(adapters.choose_adapter, ["", "2", "intel", "RTX"])) == [0, 2, 1, 0]
    with pytest.raises(DeviceError, match=r'"webgpu:3".*"webgpu:1" \(Intel Iris'):
        get_backend("webgpu:3")


@pytest.mark.parametrize(("found", "remedy"), [(None, r"briskfit\[gpu\]"), ([], "driver")])
def test_without_wgpu_or_an_adapter_nothing_falls_back_to_the_cpu(found, remedy, machine):
    machine(found)
    assert [device.name for device in bf.devices()] == ["cpu"]
    with pytest.raises(DeviceError, match=remedy):
        classifier(device="webgpu")


@pytest.mark.parametrize("device", ["cuda", "gpu", "webgpu1", None])
def test_an_unknown_device_gets_the_known_ones(device):
    with pytest.raises(ArgumentError, match='"cpu" or "webgpu"'):
        get_backend(device)


def test_the_command_lists_the_devices(gpu):
    command = [sys.executable, "-m", "briskfit", "devices"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["cpu", "webgpu"]
    assert gpu.device.name.split()[0] in lines[2]


def test_exhausted_memory_is_an_error_that_the_model_survives(limited, monkeypatch, need):
    device, (x, y) = limited().device, labelled()
    model = classifier(device="webgpu")
    model.train_on_batch(x[:4], y[:4])
    before = model.get_weights()

    def refuse(**request):
        raise need("wgpu").GPUOutOfMemoryError("Not enough memory left.")

    with monkeypatch.context() as patch:
        patch.setattr(device.handle, "create_buffer", refuse)
        with pytest.raises(LimitError, match="smaller batch"):
            model.fit(x, y, batch_size=4, verbose=0)
    assert_same_bits(model.get_weights(), before)
    assert model.optimizer.iterations == 1
    assert np.isfinite(model.fit(x, y, batch_size=4, verbose=0).history["loss"][0])


def test_threads_can_predict_at_once(gpu):
    model, batches = classifier(device="webgpu"), [normal(5 + i % 3, 4, seed=i) for i in range(40)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(model.predict, batches))
    assert_same_bits(together, list(map(model.predict, batches)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_gets_an_error_and_does_not_hang(gpu):
    def child():
        with pytest.raises(DeviceError, match="spawn"):
            gpu.tensor(np.ones(3))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_benchmark_takes_a_device(gpu, pytestconfig):
    command = "-m benchmarks --device webgpu tiny --peers none --rounds 1 --seconds 0.01 --json"
    output = subprocess.check_output([sys.executable, *command.split()], cwd=pytestconfig.rootpath)
    result = json.loads(output)
    assert gpu.device.name in result["adapter"]
    assert [row["name"] for row in result["rows"]] == ["tiny"]
