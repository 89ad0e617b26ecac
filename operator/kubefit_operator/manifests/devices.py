"""Keeps a node's GPUs from the containers that ask for none.

NVIDIA's runtime gives a container the cards that NVIDIA_VISIBLE_DEVICES names, and NVIDIA's base
images set it to `all`. The device plugin and the DRA driver replace that only for a container that
asks them for a card.
"""

from kubefit_core.cluster.names import Object

_NO_DEVICES = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
_HOST_RESOURCES = {"cpu", "memory", "ephemeral-storage"}


def _asks_for_gpus(container: Object) -> bool:
    resources = container["resources"]
    return bool(resources.get("claims") or resources["limits"].keys() - _HOST_RESOURCES)


def hide_unrequested_gpus(template: Object) -> None:
    """Edit a pod template in place. Call this last, once it has all of its containers."""
    fields = template["spec"]
    for container in (*fields.get("initContainers", ()), *fields["containers"]):
        # A value in the pod's spec would override the device plugin's.
        if not _asks_for_gpus(container):
            container["env"] = [*container["env"], _NO_DEVICES]
