"""The API server, in plain JSON. The client's typed models would refuse fields they do not know."""

# mypy: allow-untyped-calls

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from kubernetes.aio import client, config

from kubefit_core.cluster.names import API_VERSION, Object

_TIMEOUT_SECONDS = 30
PAGE_SIZE = 250
FIELD_MANAGER = "kubefit"


class Kind(NamedTuple):
    api_version: str
    plural: str

    def path(self, namespace: str | None, *rest: str) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = ["namespaces", namespace] if namespace else []
        return "/".join([root, self.api_version, *scope, self.plural, *rest])


MODELS = Kind(API_VERSION, "modeldeployments")
DEPLOYMENTS = Kind("apps/v1", "deployments")
JOBS = Kind("batch/v1", "jobs")
SERVICES = Kind("v1", "services")
PODS = Kind("v1", "pods")
VOLUME_CLAIMS = Kind("v1", "persistentvolumeclaims")
NODES = Kind("v1", "nodes")
EVENTS = Kind("v1", "events")
CONFIG_MAPS = Kind("v1", "configmaps")
BUDGETS = Kind("policy/v1", "poddisruptionbudgets")
NETWORK_POLICIES = Kind("networking.k8s.io/v1", "networkpolicies")
STORAGE_CLASSES = Kind("storage.k8s.io/v1", "storageclasses")
RUNTIME_CLASSES = Kind("node.k8s.io/v1", "runtimeclasses")
RESOURCE_SLICES = Kind("resource.k8s.io/v1", "resourceslices")
CLAIM_TEMPLATES = Kind("resource.k8s.io/v1", "resourceclaimtemplates")


class KubernetesError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """By validation, a quota or a policy, so that asking again at once would not help."""
        return self.status in (400, 403, 422)


class Api:
    def __init__(self, connection: client.ApiClient) -> None:
        self._connection = connection

    async def get(self, kind: Kind, namespace: str, name: str) -> Object | None:
        return await self._unless_absent("GET", kind.path(namespace, name))

    async def each(
        self, kind: Kind, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Object]:
        """A page at a time. Nothing, too, where the cluster is too old to have that kind."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        while page := await self._unless_absent("GET", kind.path(namespace), **query):
            for item in page["items"]:
                yield item
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def list(
        self, kind: Kind, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> list[Object]:
        return [item async for item in self.each(kind, namespace, labels, fields)]

    async def create(self, kind: Kind, body: Object) -> Object:
        path = kind.path(body["metadata"]["namespace"])
        return dict(json.loads(await self.request("POST", path, body, fieldManager=FIELD_MANAGER)))

    async def apply(
        self, kind: Kind, body: Object, *subresource: str, manager: str = FIELD_MANAGER
    ) -> Object:
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"], *subresource)
        answer = await self.request("PATCH", path, body, fieldManager=manager, force="true")
        return dict(json.loads(answer))

    async def replace(self, kind: Kind, body: Object, section: str, field: str) -> Object:
        """Sets one field of `spec` or `metadata` as `body` has it, whoever owns its parts."""
        metadata = body["metadata"]
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
            {"op": "replace", "path": f"/{section}/{field}", "value": body[section][field]},
        ]
        path = kind.path(metadata["namespace"], metadata["name"])
        answer = await self.request("PATCH", path, patch, fieldManager=FIELD_MANAGER)
        return dict(json.loads(answer))

    async def delete(self, kind: Kind, body: Object) -> None:
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
        only_it = {"preconditions": {"uid": body["metadata"]["uid"]}}
        await self._unless_absent("DELETE", path, only_it | {"propagationPolicy": "Background"})

    async def log(self, pod: Object, container: str, lines: int) -> str:
        path = PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
        return await self.request("GET", path, container=container, tailLines=str(lines))

    async def _unless_absent(
        self, method: str, path: str, body: Object | None = None, /, **query: str
    ) -> Object | None:
        try:
            return dict(json.loads(await self.request(method, path, body, **query)))
        except KubernetesError as error:
            if error.status != 404:
                raise
            return None

    async def request(self, method: str, path: str, body: object = None, **query: str) -> str:
        response = await self.open(method, path, body, **query)
        return await response.text(errors="replace")

    async def open(
        self, method: str, path: str, body: object = None, **query: str
    ) -> aiohttp.ClientResponse:
        """Its body is left unread, unless it is an error."""
        patch = "apply-patch+yaml" if isinstance(body, dict) else "json-patch+json"
        media = f"application/{patch if method == 'PATCH' else 'json'}"
        request = await self._connection.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": media},
            body=body,
            auth_settings=["BearerToken"],
        )
        answer = await self._connection.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
        response: aiohttp.ClientResponse = answer.response
        if response.status >= 400:
            text = await response.text(errors="replace")
            is_json = "json" in response.headers.get("Content-Type", "")
            raise KubernetesError(
                response.status, json.loads(text).get("message") if is_json else text
            )
        return response


@asynccontextmanager
async def connect() -> AsyncIterator[Api]:
    """As the pod's service account inside a cluster, else as the kubeconfig's current user."""
    configuration = client.Configuration()
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(client_configuration=configuration)
        # Or each request looks for a proxy and a .netrc, in a thread.
        configuration.client_session_kwargs = {"trust_env": False}
    else:
        await config.load_kube_config(client_configuration=configuration)
    async with client.ApiClient(configuration) as connection:
        yield Api(connection)
