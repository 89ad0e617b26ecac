"""GPUs declared in the Helm value `gpuPools`, which need have no node yet."""

from kubefit_core import cards
from kubefit_core.offer import Offer
from kubefit_core.units import parse_bytes
from kubefit_operator.hardware import labels as gpu_labels
from kubefit_operator.hardware.nodes import selects
from kubefit_operator.hardware.target import Labels, Target, UnusableError, pin
from kubefit_operator.settings import GpuPool

# Every node has these, so an autoscaler can honour them without the pool declaring them.
_UNIVERSAL = ("topology.kubernetes.io/", "kubernetes.io/os", "kubernetes.io/arch")


def selected(pool: GpuPool, selector: Labels, members: list[Labels]) -> bool:
    """Whether a model's node selector allows the pool, given the labels of its present nodes."""
    assumed = {key: value for key, value in selector.items() if key.startswith(_UNIVERSAL)}
    return any(selects(selector, labels) for labels in [assumed | pool.node_selector, *members])


def site(pool: GpuPool, place: int, *, multiple_slices: bool) -> Target:
    host_bytes = parse_bytes(pool.host_memory) if pool.host_memory else None
    known = cards.find(pool.product)
    size = parse_bytes(pool.memory) if pool.memory else known.total_bytes if known else None
    name = known.product if known and not pool.memory else pool.product
    gpu = gpu_labels.card(name, size, pool.compute_capability, host_bytes)
    if gpu is None:
        raise UnusableError(f"{pool.product} is not a known product, so the pool needs `memory`")
    divided = pool.slices > 1 or "mig" in f"{pool.product} {pool.resource}".lower()
    one_sliced_card = pool.sharing == "timeSlicing" and pool.count == 1
    offer = Offer(
        id="",
        gpus=(gpu,) * (1 if divided else pool.count),
        resource=pool.resource,
        sharing=pool.sharing,
        slices=pool.slices,
        max_slices=pool.slices if one_sliced_card and multiple_slices else 1,
        host_bytes=host_bytes,
        disk_bytes=parse_bytes(pool.disk) if pool.disk else None,
        cores=pool.cpu,
    )
    requirements = pin(pool.node_selector, sorted(pool.node_selector))
    return Target(offer=offer, requirements=requirements, tolerations=pool.tolerations, pool=place)
