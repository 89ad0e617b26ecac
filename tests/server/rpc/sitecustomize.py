"""On the PYTHONPATH of a server, this gives its engine the workers in `RPC_WORKERS` as GPUs."""

import os
import sys

if "kubefit_server.engine" in sys.orig_argv:
    from dev import rpc

    rpc.attach(os.environ["RPC_WORKERS"].split())
