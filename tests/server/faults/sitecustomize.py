"""On the PYTHONPATH of a server, this gives its engine the faults that a test cannot provoke.

Steps are logged, and take a millisecond longer so that streams can be interrupted. A prompt with
`POISON` aborts the engine, and one with `HUNGRY` does so as CUDA's scratch pool would.
"""

import os
import sys
import time

if "kubefit_server.engine" in sys.orig_argv:
    from kubefit_core.llama.runner import Runner

    process = Runner.process

    def faulty(self, runs):
        runs = list(runs)
        text = bytes(token % 256 for run in runs for token in run.tokens)
        if b"POISON" in text:
            print("GGML_ASSERT(poisoned) failed", file=sys.stderr, flush=True)
            os.abort()
        if b"HUNGRY" in text:
            print("CUDA error: out of memory\n  current device: 1, in alloc", file=sys.stderr)
            os.abort()
        print("step", flush=True)
        time.sleep(0.001)
        return process(self, runs)

    Runner.process = faulty
