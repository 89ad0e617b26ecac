"""Notices when ggml's private structs move, by reading its own CPU backend through our mirrors."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p

import llama_cpp
import pytest

from kubefit_core.llama import library, structs
from kubefit_core.llama.stand_in import StandIn
from kubefit_core.memory.dry_run import AMPERE, Kernels


def public(name, result, *arguments):
    return library.function(name, result, *[c_void_p] * len(arguments))(*arguments)


def private(address, result, *arguments):
    return ctypes.CFUNCTYPE(result, *[c_void_p] * len(arguments))(address)(*arguments)


@pytest.fixture
def cpu():
    library.start()
    return public("ggml_backend_dev_by_type", c_void_p, 0)


def test_the_engine_is_the_one_whose_source_was_mirrored(cpu):
    """On a new version, compare llama/structs.py, cuda.py and scratch.py with its source."""
    assert llama_cpp.__version__ == "0.3.38"
    api_version = c_int.from_address(public("ggml_backend_dev_backend_reg", c_void_p, cpu))
    assert api_version.value == 3


def test_a_device_is_laid_out_as_mirrored(cpu):
    device = structs.BackendDevice.from_address(cpu)
    assert device.reg == public("ggml_backend_dev_backend_reg", c_void_p, cpu)
    assert private(device.get_name, c_char_p, cpu) == b"CPU"
    assert private(device.get_buffer_type, c_void_p, cpu) == library.cpu_buffer_type()
    assert private(device.supports_buft, c_bool, cpu, library.cpu_buffer_type())
    properties = structs.DeviceProperties()
    private(device.get_props, None, cpu, ctypes.addressof(properties))
    assert (properties.name, properties.type, properties.events) == (b"CPU", 0, False)
    assert properties.buffer_from_host_ptr and properties.mmap_support


def test_a_backend_is_laid_out_as_mirrored(cpu):
    address = public("ggml_backend_dev_init", c_void_p, cpu, None)
    backend = structs.Backend.from_address(address)
    assert (backend.device, backend.guid) == (cpu, public("ggml_backend_guid", c_void_p, address))
    assert backend.graph_compute and not backend.event_record
    public("ggml_backend_free", None, address)


def test_ggml_reads_a_stand_in_as_it_was_written():
    card = StandIn(Kernels(AMPERE))
    buffers = card.device.buffer_type
    pinned = public("ggml_backend_dev_host_buffer_type", c_void_p, card.device.pointer)
    assert public("ggml_backend_buft_get_alignment", c_size_t, buffers) == 128
    assert public("ggml_backend_buft_get_device", c_void_p, buffers) == card.device.pointer
    assert [public("ggml_backend_buft_is_host", c_bool, b) for b in (buffers, pinned)] == [0, 1]
    assert card.device.kind == library.DEVICE_GPU


def test_a_tensor_is_laid_out_as_mirrored():
    params = structs.InitParams(1 << 16, None, True)
    context = library.function("ggml_init", c_void_p, structs.InitParams)(params)
    matrix = public("ggml_new_tensor_2d", c_void_p, context, 1, 64, 3)
    view = structs.Tensor.from_address(public("ggml_view_1d", c_void_p, context, matrix, 8, 32))
    assert (view.type, view.ne[0], view.nb[0], view.name) == (1, 8, 2, b" (view)")
    assert (view.src[0], view.view_src, view.view_offs, view.op_params[0]) == (
        matrix,
        matrix,
        32,
        32,
    )
    assert view.source(0).elements == 192
    object_header = 32
    assert public("ggml_tensor_overhead", c_size_t) == ctypes.sizeof(structs.Tensor) + object_header
    public("ggml_free", None, context)
