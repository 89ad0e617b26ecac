"""What the operator and the gateway both read from a model's status."""

from pydantic import ValidationError

from kubefit_core.cluster.names import Object
from kubefit_core.plan import Plan


def plan_of(model: Object) -> Plan | None:
    """Returns the plan in a model's status, or None if it has none or was refused."""
    try:
        return Plan.model_validate(model.get("status", {}).get("plan"))
    except ValidationError:
        return None
