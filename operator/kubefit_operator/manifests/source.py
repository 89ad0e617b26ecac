"""Gives a pod what it needs to reach a model's files: credentials, mirrors and volume claims.

`equip_job` and `equip_server` edit a pod template in place. Their argument `shared` names the
claims that several nodes can mount at once.
"""

import json

from kubefit_core import pod
from kubefit_core.cluster.names import CLAIM_LABEL, DOWNLOAD, Object, digest
from kubefit_core.spec import ModelSpec
from kubefit_operator.settings import OperatorSettings

_SOURCE_DIR, _SHARED_CACHE_DIR = "/source", "/models"
_CACHE_VOLUME = "models"
# The download container copies these fields from the server's.
_INHERITED = "image", "imagePullPolicy", "env", "securityContext", "terminationMessagePolicy"


def source_claim(spec: ModelSpec) -> str | None:
    """Return the claim that a `pvc://` model is read from."""
    named = pod.claim_and_path(spec.model)
    return named[0] if named else None


def cache_claim(spec: ModelSpec) -> str | None:
    """Return the claim that downloads go to. A `pvc://` model has none: it is read in place."""
    return spec.cache.claim if spec.cache and not source_claim(spec) else None


def cache_claim_in(template: Object) -> str | None:
    """Return the claim that a pod template mounts for its downloads."""
    volumes = {each["name"]: each for each in template.get("spec", {}).get("volumes", ())}
    return volumes.get(_CACHE_VOLUME, {}).get("persistentVolumeClaim", {}).get("claimName") or None


def environment(settings: OperatorSettings) -> dict[str, str]:
    """Return the variables that the Helm value `sources` sets in every pod."""
    stated = settings.sources
    variables = {
        "HF_ENDPOINT": stated.hub_endpoint,
        "AWS_ENDPOINT_URL": stated.s3_endpoint,
        "HTTP_PROXY": stated.proxy,
        "HTTPS_PROXY": stated.proxy,
        "NO_PROXY": stated.no_proxy,
        pod.CA_BUNDLE_ENV: stated.ca_bundle,
        pod.REGISTRY_MIRRORS_ENV: json.dumps(stated.registry_mirrors, sort_keys=True),
    }
    return {name: text.strip() for name, text in variables.items() if text not in ("", "{}")}


def equip_job(template: Object, spec: ModelSpec, shared: frozenset[str]) -> None:
    """The Job never mounts the cache claim, which a server on another node may hold."""
    template["spec"]["containers"][0] |= _credentials(spec)
    _mount_source(template, spec, shared)


def equip_server(
    template: Object, spec: ModelSpec, shared: frozenset[str], settings: OperatorSettings
) -> None:
    """Credentials go only to an init container that downloads, so the server never has them."""
    fields, server = template["spec"], template["spec"]["containers"][0]
    _mount_source(template, spec, shared)
    if claim := cache_claim(spec):
        _mount(template, _CACHE_VOLUME, claim, _SHARED_CACHE_DIR, shared, read_only=False)
        _set_variable(server, pod.CACHE_DIR_ENV, _SHARED_CACHE_DIR)
        _set_variable(server, pod.CACHE_EVICTS_ENV, "1")
        server["resources"]["requests"]["ephemeral-storage"] = "0"
        fields["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch"
        if group := settings.sources.cache_group:
            fields["securityContext"]["fsGroup"] = group
    if spec.model_secret and not source_claim(spec):
        # It asks for no GPU and for no more than the server, so the pod's requests do not grow.
        resources = {
            kind: {name: amounts[name] for name in ("cpu", "memory") if name in amounts}
            for kind, amounts in server["resources"].items()
            if kind != "claims"
        }
        mounts = [mount for mount in server["volumeMounts"] if not mount.get("readOnly")]
        fields["initContainers"] = [
            {
                **{field: server[field] for field in _INHERITED},
                "name": DOWNLOAD,
                "args": [DOWNLOAD],
                "resources": resources,
                "volumeMounts": mounts,
                **_credentials(spec),
            }
        ]


def _credentials(spec: ModelSpec) -> Object:
    """Variables, unlike files, are fresh at each restart, and a missing Secret shows in status."""
    secret = {"prefix": pod.SECRET_ENV_PREFIX, "secretRef": {"name": spec.model_secret}}
    return {"envFrom": [secret]} if spec.model_secret else {}


def _set_variable(container: Object, name: str, value: str) -> None:
    others = [variable for variable in container["env"] if variable["name"] != name]
    container["env"] = [*others, {"name": name, "value": value}]


def _mount_source(template: Object, spec: ModelSpec, shared: frozenset[str]) -> None:
    if claim := source_claim(spec):
        _mount(template, "source", claim, _SOURCE_DIR, shared, read_only=True)
        _set_variable(template["spec"]["containers"][0], pod.SOURCE_DIR_ENV, _SOURCE_DIR)


def _mount(
    template: Object, name: str, claim: str, path: str, shared: frozenset[str], *, read_only: bool
) -> None:
    fields, mode = template["spec"], {"readOnly": True} if read_only else {}
    fields["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": claim} | mode})
    fields["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path} | mode)
    if claim in shared:
        return
    # The scheduler does not know that such a volume attaches to one node at a time. A pod that
    # matches its own affinity may go anywhere if it is the first; the others then join it.
    label = {f"{CLAIM_LABEL}{digest(claim)}": "mounted"}
    template["metadata"]["labels"] |= label
    term = {"labelSelector": {"matchLabels": label}, "topologyKey": "kubernetes.io/hostname"}
    fields.setdefault("affinity", {})["podAffinity"] = {
        "requiredDuringSchedulingIgnoredDuringExecution": [term]
    }
