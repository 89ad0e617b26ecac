"""How the children of a ModelDeployment are named, labelled and recognised."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""
Labels = dict[str, str]
Key = tuple[str, str]
"""An object's namespace, empty if it has none, and its name."""

API_VERSION = "kubefit.dev/v1alpha1"
KIND = "ModelDeployment"

MANAGED_BY = "app.kubernetes.io/managed-by"
COMPONENT = "app.kubernetes.io/component"
ID = "kubefit.dev/id"
MODEL = "kubefit.dev/model"  # a label; as an annotation it holds the name uncut
CLAIM_LABEL = "kubefit.dev/claim-"  # the start of a label on the pods that mount one claim
PLAN = "kubefit.dev/plan"
QUESTION = "kubefit.dev/question"  # a hash of what a planning Job was asked
PLANNED_AT = "kubefit.dev/planned-at"
REFRESH = "kubefit.dev/refresh"
HOLD = "kubefit.dev/hold"
UPGRADING = "kubefit.dev/upgrading"
REVISION = "kubefit.dev/revision"
AUTOSCALE_ANNOTATION = "kubefit.dev/autoscale"
APPLIED = "kubefit.dev/applied"  # a hash of the manifest that a child was last written from

SERVER, PLANNER = "server", "planner"  # each is a value of COMPONENT, and its container's name
DOWNLOAD = "download"  # a server pod's init container

_LONGEST = 63  # of a label value, a Service's name and a Job's


def digest(*parts: object) -> str:
    """Returns a short hash of JSON values. Such hashes are stored, so it must never change."""
    text = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def key_of(item: Object) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def conditions_of(item: Object) -> dict[str, Object]:
    """Returns the conditions in an object's status, by their type."""
    return {each["type"]: each for each in item.get("status", {}).get("conditions", ())}


def annotation(item: Object | None, name: str) -> str:
    """Returns an annotation's value, which is empty if it or the object is absent."""
    return str((item or {}).get("metadata", {}).get("annotations", {}).get(name, ""))


def owner_of(child: Object) -> Key:
    """Returns the key of the model that an object belongs to, with an empty name if none."""
    return child["metadata"]["namespace"], annotation(child, MODEL)


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


@dataclass(frozen=True)
class Owner:
    """A ModelDeployment, as its children know it."""

    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, model: Object) -> "Owner":
        return cls(*(model["metadata"][key] for key in ("namespace", "name", "uid")))

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def id(self) -> str:
        """The label that selects its children. It is not the uid, which a restore changes."""
        return digest(self.name)

    @property
    def child_name(self) -> str:
        """The name of its Deployment and its Service: its own, if a Service may have that."""
        if len(self.name) <= _LONGEST and re.fullmatch("[a-z][-a-z0-9]*", self.name):
            return self.name
        return self.name_with(self.id)

    def name_with(self, suffix: str) -> str:
        """Returns a name with that suffix that is valid for any kind of child."""
        stem = self.name.replace(".", "-")
        stem = stem if stem[0].isalpha() else f"m-{stem}"
        return f"{stem[: _LONGEST - len(suffix) - 1].rstrip('-')}-{suffix}"

    def selector(self, component: str) -> dict[str, str]:
        return {ID: self.id, COMPONENT: component}

    def marks(self, component: str) -> Object:
        """Returns the labels and annotations that every child and pod carries."""
        model = self.name if len(self.name) <= _LONGEST else self.child_name
        labels = self.selector(component) | {MANAGED_BY: "kubefit", MODEL: model}
        return {"labels": labels, "annotations": {MODEL: self.name}}

    def reference(self) -> Object:
        return {"apiVersion": API_VERSION, "kind": KIND, "name": self.name, "uid": self.uid}

    def metadata(self, name: str, component: str) -> Object:
        owners = [self.reference() | {"controller": True}]
        return {"name": name, "namespace": self.namespace, "ownerReferences": owners} | self.marks(
            component
        )

    def owns(self, child: Object) -> bool:
        """Whether it was made for this model. A restore drops owner references but not labels."""
        metadata = child["metadata"]
        for reference in metadata.get("ownerReferences", ()):
            if reference.get("controller"):
                ours = (API_VERSION, KIND, self.name)
                return (reference["apiVersion"], reference["kind"], reference["name"]) == ours
        return bool(metadata.get("labels", {}).get(ID) == self.id)
