"""Builds the PersistentVolumeClaim in which a model that may sleep keeps its files."""

from kubefit_core.cluster.names import Object, Owner, digest
from kubefit_core.files import ModelFile
from kubefit_core.units import GIB, MIB, round_up
from kubefit_operator.manifests.template import quantity

# ext4 keeps 5% for root and about 2% for its tables, and a small volume's journal is large.
_FILESYSTEM_SHARE, _FILESYSTEM_BYTES = 0.1, 256 * MIB


def claim_name(owner: Owner, files: tuple[ModelFile, ...], attempt: int) -> str:
    """Name the claim by its content, so that other files get another claim.

    Many volumes cannot grow, and the old pods still read the old files during a rollout.
    """
    pins = [file.sha256 or file.to_dict() for file in files]
    return owner.name_with(f"cache-{digest(owner.id, pins, attempt)}")


def claim(owner: Owner, name: str, files: tuple[ModelFile, ...], storage_class: str) -> Object:
    size = int(sum(file.size for file in files) * (1 + _FILESYSTEM_SHARE)) + _FILESYSTEM_BYTES
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": owner.metadata(name, "cache"),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage_class,
            "resources": {"requests": {"storage": quantity(round_up(size, GIB))}},
        },
    }
