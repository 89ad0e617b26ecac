"""What the operator's manifests and the commands inside the pods agree on."""

PORT = 8000

# `kubefit plan` answers a PlanRequest found here with a PlanAnswer.
PLAN_REQUEST_ENV = "KUBEFIT_PLAN_REQUEST"

# `kubefit serve` takes its ModelSpec and Plan, as JSON, and its name from these.
SPEC_ENV = "KUBEFIT_SPEC"
PLAN_ENV = "KUBEFIT_PLAN"
NAME_ENV = "KUBEFIT_NAME"

CACHE_DIR_ENV = "KUBEFIT_CACHE_DIR"  # where downloads go
API_KEYS_DIR_ENV = "KUBEFIT_API_KEYS_DIR"  # a mounted Secret, a key in each file
TERMINATION_LOG_ENV = "KUBEFIT_TERMINATION_LOG"  # where the server writes why it gave up

DRAIN_SECONDS = 300  # how long running requests may take to finish after SIGTERM
