"""The list of the ways in which a node's GPUs can be advertised."""

from kubefit_core.cluster.names import Object
from kubefit_operator.hardware import device_plugin, dra, pools
from kubefit_operator.hardware.target import GpuGroup
from kubefit_operator.settings import OperatorSettings

# The first that finds any GPU on a node describes all of them, so that no card is counted twice.
_WAYS = (pools.gpu_groups, device_plugin.gpu_groups, dra.gpu_groups)


def gpu_groups(node: Object, devices: list[Object], settings: OperatorSettings) -> list[GpuGroup]:
    """Return each kind of GPU that a node has. `devices` are those of its ResourceSlices."""
    return next(filter(None, (way(node, devices, settings) for way in _WAYS)), [])
