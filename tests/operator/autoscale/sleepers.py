"""The operator's stand-in cluster, with what it takes to put a model to sleep and wake it."""

import time

from kubefit_core.activity import Activity
from kubefit_core.cluster import api
from kubefit_operator.autoscale.model import ActivityReading
from kubefit_operator.manifests import source
from tests.operator import builders as b
from tests.operator.world import World

ASLEEP, WAKING = (0, "True", "Sleeping"), (1, "True", "Waking")


class Sleepers(World):
    def __init__(self, *, storage=True, gateway=True):
        super().__init__()
        self.restart(gateway=gateway)
        if storage:
            self.add_storage()

    def restart(self, *, gateway=True, patience=0, **values):
        url = "http://gateway" * gateway
        self.start(gateway_url=url, patience={"unschedulableSeconds": patience}, **values)
        self.settle()
        return self

    def add_storage(self):
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        self.put(api.STORAGE_CLASSES, {"metadata": {"name": "standard", "annotations": default}})
        self.settle()

    def declare(self, name="a", annotations=(), **spec):
        super().declare(name, annotations, **{"autoscale": {}} | spec)
        return self

    def wish(self, name="a", at="now"):
        model = self.model(name)
        self.put(api.MODELS, model | {"status": model["status"] | {"wantedAt": at}})
        self.settle()
        return self

    def pod(self, name="a", says=None, **fields):
        pod = self.pod_of(self.template(name), b.pod(name, **fields))
        pod["metadata"]["uid"] = str(next(self.versions))
        pod["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
        if says:
            pod["status"]["conditions"][1]["message"] = says
        self.put(api.PODS, pod)
        self.settle()
        return self

    def end_pod(self, name="a"):
        self.remove(api.PODS, self.objects[api.PODS, ("team", name)])
        self.settle()
        return self

    def fall_asleep(self, name="a"):
        self.pod(name, node="l4", ready=True)
        uid = self.objects[api.PODS, ("team", name)]["metadata"]["uid"]
        idle = Activity(running=0, waiting=0, ended=1, idle_seconds=601, capabilities=["tools"])
        self.reconciler.scaler.loop.get(("team", name)).add_reading(
            uid, ActivityReading(time.monotonic(), idle)
        )
        self.queue["team", name] = None
        self.settle()
        assert self.end_pod(name).state(name) == ASLEEP
        return self

    def template(self, name="a"):
        return self.deployment(name)["spec"]["template"]

    def mounted(self, name="a"):
        return source.cache_claim_in(self.template(name))

    def claims(self):
        return [claim["metadata"]["name"] for claim in self.every(api.VOLUME_CLAIMS)]

    def state(self, name="a"):
        """Its Deployment's replicas, and the status and reason of Ready."""
        ready = self.condition(name, "Ready")
        return self.deployment(name)["spec"]["replicas"], ready["status"], ready["reason"]
