"""One level-triggered pass over one ModelDeployment: look, learn, plan, deploy, report."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Key
from kubefit_core.cluster.names import API_VERSION, KIND, Object, Owner
from kubefit_operator.autoscale.scaler import Scaler
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.cluster.children import Children, NameTakenError, OwnerGoneError
from kubefit_operator.cluster.pods import Pods, age, is_being_set_up
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.metrics import OperatorMetrics
from kubefit_operator.planning import oom
from kubefit_operator.planning.decide import Choice
from kubefit_operator.planning.job import Progress
from kubefit_operator.planning.job_slots import JobSlots
from kubefit_operator.planning.request import Asker
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.records import pins
from kubefit_operator.records.pins import Pin
from kubefit_operator.records.stored import Stored
from kubefit_operator.rollout.apply import Deploy, live_template
from kubefit_operator.rollout.remedies import Remedies
from kubefit_operator.rollout.unschedulable import Remedy
from kubefit_operator.rollout.upgrades import Upgrades
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Situation
from kubefit_operator.status import build, diagnosis, downloads, events

_UNWATCHED_SECONDS = 30  # for what no watch tells of, such as a quota or a stranger's Service
# Any model that is not at rest is looked at again this seldom, and whenever the hardware changes.
_UNSETTLED_SECONDS = 600


class Reconciler:
    def __init__(
        self,
        cluster: api.Api,
        settings: OperatorSettings,
        view: ClusterCache,
        metrics: OperatorMetrics,
        wake: Callable[[Key], None],
    ) -> None:
        self._cluster, self._settings, self._view, self._metrics = cluster, settings, view, metrics
        self._slots = JobSlots(view.jobs, settings.planning_jobs, wake)
        self._upgrades = Upgrades(view.deployments, settings.upgrades_at_once, wake)
        self._remedies = Remedies(cluster, settings, view)
        self.scaler = Scaler(cluster, settings, view, wake)

    async def reconcile(self, key: Key) -> float | None:
        """Returns how soon to look again, or None for a model at rest."""
        self._slots.leave(key)
        self._upgrades.leave(key)
        planning = False
        try:
            model = self._view.models.get(key)
            if model is None or "deletionTimestamp" in model["metadata"]:
                self._remedies.stopwatches.reset(key)
                self._metrics.forget(key)
                self.scaler.forget(key)
                return None  # Kubernetes deletes the children
            self._metrics.see(key, model)  # writing its status brings the model here again
            with self._metrics.duration.time(), self._metrics.errors.count_exceptions():
                try:
                    now, delay = await self._pass(model, datetime.now(UTC))
                except OwnerGoneError as gone:
                    self._view.models.put(gone.successor or model, gone=not gone.successor)
                    return None
            planning = now.progress.is_under_way
            return delay
        finally:
            self._slots.call_next(key)
            self._upgrades.call_next(key, still_planning=planning)

    async def _pass(self, model: Object, time: datetime) -> tuple[Situation, float | None]:
        children = Children(self._cluster, self._view, Owner.of(model))
        deploy = Deploy(model, children, self._settings, self._upgrades, self.scaler, time)
        found = Situation(Progress(), None, Pods([], [], [], []), {}, 0)
        try:
            if children.deployment:  # its pods are fenced, whatever stops the rest of this pass
                await deploy.fence()
            if not build.awaits_first_plan(model):  # then they were free a moment ago
                await children.check_names()
            found = self._look(model, children, time)
            if self.scaler.waits_for_turn(key := children.owner.key):
                self._remedies.stopwatches.reset(key)
            due, wait = await self._remedies.due(key, found, time)
            now = oom.learn(found, self._view.inventory)
            asker = Asker(children, self._settings, self._slots, time, Pin.on(model))
            now = await Choice(model, asker, self._upgrades).make(now, move=due is Remedy.MOVE)
            await self._announce_weights(model, found.stored, now.stored, time)
            now = await deploy.apply(now, found.stored, due)
        except NameTakenError as error:
            return await self._stop(model, found, Finding(Reason.NAME_TAKEN, str(error)), time)
        except api.KubernetesError as error:
            if not error.is_refusal:
                raise
            refused = Finding(Reason.REJECTED, f"The API server refused: {sentence(str(error))}")
            # The plan that the Deployment has must still scale, sleep and wake.
            found = replace(self._look(model, children, time), progress=Progress(refused))
            with suppress(api.KubernetesError, NameTakenError):
                found = await deploy.apply(found, found.stored, None)
            return await self._stop(model, found, refused, time)

        self._metrics.count_replan(found.stored, now.stored)
        if now.progress.plans and now.stored and now.stored.question:
            self._slots.answered(now.stored.question)
        now, poll = await self._inquire(now, time)
        await self._report(model, now, time)
        await children.prune(self._view.jobs, but=now.progress.job)
        delays = [wait, poll, now.progress.seconds_to_wait(time)]
        delays.append(now.scaling.recheck if now.scaling else None)
        if not now.is_rolled_out or now.progress != Progress():
            # Time alone ends a drain on a dead node, and a budget's patience with a replica.
            is_timed = now.pods.draining or (now.replicas > 1 and now.pods.trouble(SERVER))
            delays.append(_UNWATCHED_SECONDS if is_timed else _UNSETTLED_SECONDS)
        return now, min(filter(None, delays), default=None)

    def _look(self, model: Object, children: Children, time: datetime) -> Situation:
        live = children.deployment
        pods = Pods.sort(children.pods(), live_template(live), time)
        replicas = model.get("spec", {}).get("replicas", 1)
        return self.scaler.look(model, Situation(Progress(), Stored.on(live), pods, live, replicas))

    async def _announce_weights(
        self, model: Object, before: Stored | None, after: Stored | None, time: datetime
    ) -> None:
        """Before the Deployment is written, so that no crash in between leaves a change untold."""
        known = Pin.on(model) or (Pin.of(before) if before else None)
        if after and (finding := pins.news(known, Pin.of(after))):
            occasion = model["metadata"]["generation"], after.inputs.source
            await events.post_once(self._cluster, Owner.of(model), finding, time, occasion)

    async def _inquire(self, now: Situation, time: datetime) -> tuple[Situation, float | None]:
        """Adds what only a pod's log or Events tell, and says when to ask again."""
        if downloads.may_be_downloading(now.pods):
            download = await downloads.under_way(self._cluster, now.pods)
            return replace(now, download=download), downloads.POLL_SECONDS
        pod = next((pod for pod in now.pods.current if is_being_set_up(pod, SERVER)), None)
        if pod is None:
            return now, None
        warning = await diagnosis.last_warning(self._cluster, pod, age(pod, time))
        waiting = warning and diagnosis.not_set_up(pod["metadata"]["name"], warning)
        return replace(now, not_set_up=waiting), diagnosis.poll_seconds(age(pod, time))

    async def _stop(
        self, model: Object, found: Situation, why: Finding, time: datetime
    ) -> tuple[Situation, float]:
        """Its Job stays, so that the next try reads the answer and does not plan again."""
        await self._report(model, now := replace(found, progress=Progress(why)), time)
        return now, _UNWATCHED_SECONDS

    async def _report(self, model: Object, now: Situation, time: datetime) -> None:
        owner, inventory = Owner.of(model), self._view.inventory
        self._metrics.place(owner.key, now, inventory)
        before, after = build.written(model), build.status(model, now, inventory, time)
        if after != before:
            identity = {"namespace": owner.namespace, "name": owner.name, "uid": owner.uid}
            body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": identity, "status": after}
            self._view.models.put(await self._cluster.apply(api.MODELS, body, "status"))
        for finding in dict([*events.changes(before, after), *now.news]).items():
            await events.post(self._cluster, owner, Finding(*finding), time)
