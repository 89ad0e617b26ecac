"""The CustomResourceDefinition: the pydantic spec's schema, and what only Kubernetes knows."""

from typing import Any

from kubefit_core import spec

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_COUNT: Schema = {"type": "integer"}
_TIME: Schema = {"type": "string", "format": "date-time"}
_ANY: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_OBJECT_NAME: Schema = {"maxLength": 253, "pattern": rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$"}
_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = f"^([a-z0-9][-a-z0-9.]*/)?{_LABEL_NAME}$"


def _object(properties: Schema, *required: str) -> Schema:
    schema: Schema = {"type": "object", "properties": properties}
    return schema | {"required": list(required)} if required else schema


def _rule(rule: str, message: str, field: str | None = None) -> Schema:
    return {"rule": rule, "message": message} | ({"fieldPath": field} if field else {})


def _rules(*rules: Schema) -> Schema:
    return {"x-kubernetes-validations": list(rules)}


_KEYS: Schema = {"maxProperties": 64} | _rules(
    _rule(f"self.all(key, key.matches('{_LABEL_KEY}'))", "keys look like name or example.com/name")
)
_LABELS: Schema = _KEYS | {"additionalProperties": _TEXT | {"pattern": f"^({_LABEL_NAME})?$"}}
_TOLERATION = _object(
    {
        "key": _TEXT,
        "operator": _TEXT | {"enum": ["Equal", "Exists"]},
        "value": _TEXT,
        "effect": _TEXT | {"enum": ["", "NoSchedule", "PreferNoSchedule", "NoExecute"]},
        "tolerationSeconds": _COUNT,
    }
)
_VARIABLE_NAME: Schema = _TEXT | {"minLength": 1, "maxLength": 253}
_NOT_RESERVED = _rules(_rule(f"!self.matches('{spec.RESERVED_ENV}')", spec.RESERVED_ENV_SET))
_FLAG: Schema = {"type": "boolean"}
_KEY_REFERENCE = _object({"name": _TEXT, "key": _TEXT, "optional": _FLAG})
# Kubernetes' EnvVarSource. Were it free-form, one model could nest it deeper than Python parses
# JSON, and the operator and the gateway could then list no model at all.
_VARIABLE_SOURCE = _object(
    {
        "configMapKeyRef": _KEY_REFERENCE,
        "secretKeyRef": _KEY_REFERENCE,
        "fieldRef": _object({"apiVersion": _TEXT, "fieldPath": _TEXT}),
        "resourceFieldRef": _object(
            {
                "containerName": _TEXT,
                "resource": _TEXT,
                "divisor": {"x-kubernetes-int-or-string": True},
            }
        ),
        "fileKeyRef": _object(
            {"volumeName": _TEXT, "path": _TEXT, "key": _TEXT, "optional": _FLAG}
        ),
    }
)
_VARIABLE = _object(
    {"name": _VARIABLE_NAME | _NOT_RESERVED, "value": _TEXT, "valueFrom": _VARIABLE_SOURCE}, "name"
)

_ADDITIONS: dict[str, Schema] = {
    "spec": _rules(
        _rule(
            "!has(self.context) || !has(self.cacheTokens) || self.cacheTokens >= self.context",
            spec.SMALL_CACHE,
            ".cacheTokens",
        ),
        _rule(
            "!has(self.gpu) || !has(self.placement) || self.placement != 'cpu'",
            spec.GPU_ON_CPU,
            ".gpu",
        ),
    ),
    # `kubefit serve` also takes a path, which means nothing in a cluster.
    "spec.model": _rules(
        _rule(
            "self.trim().matches('(?i)^(((hf|oci|s3|pvc)://[^/]+|(hf|huggingface)[.]co/[^/]+)/+[^/]"
            "|(https?|ollama)://[^/])')",
            "must be hf://org/repo:QUANT, hf://org/repo/path.gguf, ollama://name:tag, "
            "oci://host/name:tag, s3://bucket/path, pvc://claim/path or an http(s):// URL",
        )
    ),
    "spec.autoscale": _rules(
        _rule(
            "!has(self.minReplicas) || !has(self.maxReplicas)"
            " || self.maxReplicas >= self.minReplicas",
            spec.FEW_REPLICAS,
            ".maxReplicas",
        )
    ),
    "spec.autoscale.idleAfter": _rules(
        _rule(f"self.matches('{spec.DURATION}')", spec.NOT_A_DURATION)
    ),
    "spec.apiKeySecret": _OBJECT_NAME,
    "spec.modelSecret": _OBJECT_NAME,
    "spec.cache.claim": _OBJECT_NAME,
    "spec.pod.labels": _LABELS,
    "spec.pod.annotations": _KEYS,
    "spec.pod.nodeSelector": _LABELS,
    "spec.pod.priorityClassName": _OBJECT_NAME,
    "spec.pod.serviceAccountName": _OBJECT_NAME,
    "spec.pod.tolerations": {"maxItems": 64, "items": _TOLERATION},
    "spec.pod.env": {
        "maxItems": 128,
        "items": _VARIABLE,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    },
}

_CONDITION = _object(
    {"type": _TEXT, "status": _TEXT, "reason": _TEXT, "message": _TEXT}
    | {"observedGeneration": _COUNT, "lastTransitionTime": _TIME},
    "type",
    "status",
)
_STATUS = {
    "observedGeneration": (_COUNT, "The generation of the spec that this status describes."),
    "conditions": (
        {"type": "array", "items": _CONDITION}
        | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
        "`Planned`, `Ready`, `Degraded`, `Reconciling` and `Stalled`.",
    ),
    "plan": (_ANY, "The plan in use, else the refusal, as `kubefit plan -o json` prints it."),
    "pin": (_ANY, "The files that later plans keep, and a hash of the source that named them."),
    "planning": (_ANY, "Why the last planning Job gave no plan, and when the next one runs."),
    "url": (_TEXT, "The Service's address inside the cluster."),
    "gpu": (_TEXT, "The cards of one replica, such as `2×L4`."),
    "memory": (_TEXT, "The GPU memory planned for one replica; on the CPU, its host memory."),
    "replicas": (_COUNT, "Server pods."),
    "desiredReplicas": (_COUNT, "Under `autoscale`, the server pods that the load calls for."),
    "autoscaleNote": (_TEXT, "Why the model cannot sleep, or must download when it wakes."),
    "capabilities": (
        {"type": "array", "items": _TEXT},
        "Under `autoscale`, what `/api/show` lists while the model sleeps, such as `tools`.",
    ),
    "readyReplicas": (_COUNT, "Server pods that are ready."),
    "selector": (_TEXT, "The label selector of the server pods."),
    "wantedAt": (_TIME, "When a gateway last asked for the model to be woken."),
}
_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
    {"name": "Replicas", "type": "integer", "jsonPath": ".status.readyReplicas"},
    {"name": "GPU", "type": "string", "jsonPath": ".status.gpu"},
    {"name": "Memory", "type": "string", "jsonPath": ".status.memory"},
    {"name": "Context", "type": "integer", "jsonPath": ".status.plan.context"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Model", "type": "string", "jsonPath": ".spec.model", "priority": 1},
    {"name": "URL", "type": "string", "jsonPath": ".status.url", "priority": 1},
]


def _structural(schema: Schema, definitions: Schema, path: str) -> Schema:
    """Kubernetes takes no references, no null, and no `additionalProperties: false`."""
    schema = dict(schema)
    if "anyOf" in schema:
        (stated,) = (option for option in schema.pop("anyOf") if option.get("type") != "null")
        schema = stated | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
    unset = [key for key, value in schema.items() if value is None or value is False]
    schema = {key: value for key, value in schema.items() if key not in ("title", *unset)}
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "properties" in schema:
        fields = schema["properties"].items()
        schema["properties"] = {
            name: _structural(field, definitions, f"{path}.{name}") for name, field in fields
        }
    return schema | _ADDITIONS.get(path, {})


def schema() -> Schema:
    stated = spec.ModelSpec.model_json_schema()
    definitions = stated.pop("$defs")
    status = {name: kind | {"description": text} for name, (kind, text) in _STATUS.items()}
    # Flux takes an object with no status for a healthy one.
    unseen = {"default": {"observedGeneration": -1}}
    fields = {"spec": _structural(stated, definitions, "spec"), "status": _object(status) | unseen}
    about = "A GGUF model, served on hardware that it fits."
    return {"description": about} | _object(fields, "spec")


def definition() -> Schema:
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": schema()},
    }
    names = {
        "kind": "ModelDeployment",
        "plural": "modeldeployments",
        "singular": "modeldeployment",
        "shortNames": ["md"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "modeldeployments.kubefit.dev",
            # Deleting the CRD would delete every model, so `helm uninstall` leaves it.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {"group": "kubefit.dev", "scope": "Namespaced", "names": names}
        | {"versions": [version]},
    }
