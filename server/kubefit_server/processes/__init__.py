"""The front's side of its two child processes: the engine and the prompt process.

The front is the process that serves HTTP. It runs no native model code itself, so it outlives a
crash of either child and starts that child again. `kubefit_core.child` does the running and the
talking; this package decides what a child's death means for the requests.

    engine_client   sends sequences to the engine, and carries them over a restart; begin here
    crash_policy    says why the engine died, and when to stop starting it again
    prompt_client   asks the prompt process one thing at a time, under a time limit
    answer_checker  has the prompt process check finished answers against their schemas
    spawning        starts the two children
    termination     tells the pod why a server gave up
"""
