"""GPUs that really compute, on a machine that has none: llama.cpp's RPC workers on loopback.

A worker is a process that offers its CPU over llama.cpp's RPC protocol. To a process that attaches
it, it is a device of the GPU type with memory of its own, so a model can be split over several and
every tensor has to be copied to and from them, as with cards.

The protocol has no authentication. A worker therefore listens on 127.0.0.1 only and ends with the
process that started it, and the images do not hold the backend. It serves one client at a time.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Self

from kubefit_core.llama import library

_HOST = "127.0.0.1"
_DEVICE_CPU = 0


class Worker:
    """A worker in a child process. It starts at once, so that several can start side by side."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "dev.rpc"],
            stdin=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            # Where the machine has RDMA, llama.cpp would move the connection off loopback.
            env=os.environ | {"GGML_RPC_NO_RDMA": "1"},
        )

    def endpoint(self) -> str:
        """Waits until the worker listens. llama.cpp does not say which port it was given."""
        # Imported here, since the workers and the engines that attach them have no use for these.
        import psutil

        from dev.serving import eventually

        def listening() -> list[str]:
            if self.process.poll() is not None:
                raise RuntimeError(f"The RPC worker ended with status {self.process.returncode}.")
            sockets = psutil.Process(self.process.pid).net_connections()
            return ["{}:{}".format(*each.laddr) for each in sockets if each.status == "LISTEN"]

        (endpoint,) = eventually(listening)
        return endpoint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.kill()


def attach(endpoints: Iterable[str]) -> None:
    """Adds the workers at these endpoints to the GPUs that this process's engine can find."""
    add_server = _backend_function("ggml_backend_rpc_add_server", c_void_p, c_char_p)
    register = library.function("ggml_backend_register", None, c_void_p)
    for endpoint in endpoints:
        if not (devices := add_server(endpoint.encode())):
            raise RuntimeError(f"No RPC worker answers at {endpoint}.")
        register(devices)


def _backend_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the RPC backend, which is loaded at run time and so is not linked to ggml."""
    library.start()
    backend = library.function("ggml_backend_reg_by_name", c_void_p, c_char_p)(b"RPC")
    if not backend:
        raise RuntimeError("This engine has no RPC backend. Run `make setup` to install one.")
    find = library.function("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    return CFUNCTYPE(result, *arguments)(find(backend, name.encode()))


def _serve() -> None:
    """Offers the CPU, with one thread, on a free port until standard input is closed."""
    start_server = _backend_function(
        "ggml_backend_rpc_start_server", None, c_char_p, c_char_p, c_size_t, c_size_t, c_void_p
    )
    cpu = c_void_p(library.function("ggml_backend_dev_by_type", c_void_p, c_int)(_DEVICE_CPU))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cache_folder, threads, devices = None, 1, 1
    start_server(f"{_HOST}:0".encode(), cache_folder, threads, devices, byref(cpu))
    raise SystemExit("llama.cpp's RPC server stopped.")


def _exit_with_parent() -> None:
    """The pipe closes even if the parent is killed, and llama.cpp's server cannot be stopped."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _serve()
