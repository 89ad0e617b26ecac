"""Events: one each time that a condition gets a new reason, for each remedy and for new weights."""

import logging
from datetime import datetime
from http import HTTPStatus

from kubefit_core.cluster import api
from kubefit_core.cluster.names import Object, Owner, digest
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.status.conditions import OWN

logger = logging.getLogger(__name__)

_LONGEST_MESSAGE = 1024


def changes(before: Object, after: Object) -> list[Finding]:
    known = {c.get("reason") for c in before.get("conditions", ()) if c["type"] in OWN}
    news = {
        condition["reason"]: condition["message"]
        for condition in after["conditions"]
        if condition["type"] in OWN
        and condition["reason"] not in known
        and (condition["type"], condition["status"]) != ("Degraded", "False")
    }
    return [Finding(Reason(reason), message) for reason, message in news.items()]


async def post(cluster: api.Api, owner: Owner, finding: Finding, time: datetime) -> None:
    """Such an Event is a courtesy: failing to post it holds nothing up."""
    try:
        await _create(cluster, owner, finding, time, {"generateName": f"{owner.child_name}-"})
    except api.KubernetesError as error:
        logger.warning("Could not post that Event: %s", error)


async def post_once(
    cluster: api.Api, owner: Owner, finding: Finding, time: datetime, occasion: object
) -> None:
    """For an Event that must not be lost. A failure that may pass is raised, to be tried again.

    Its name comes from its content and its occasion, so that a second try does not repeat it. A
    quota or a policy that forbids Events leaves only the line in the log.
    """
    name = owner.name_with(digest(owner.uid, finding, occasion))
    try:
        await _create(cluster, owner, finding, time, {"name": name})
    except api.KubernetesError as error:
        if error.is_refusal:
            logger.warning("Could not post that Event: %s", error)
        elif error.status != HTTPStatus.CONFLICT:
            raise


async def _create(
    cluster: api.Api, owner: Owner, finding: Finding, time: datetime, naming: Object
) -> None:
    logger.info("%s/%s: %s: %s", owner.namespace, owner.name, *finding)
    stamp = f"{time:%Y-%m-%dT%H:%M:%SZ}"
    event = {
        "metadata": {"namespace": owner.namespace} | naming,
        "involvedObject": owner.reference() | {"namespace": owner.namespace},
        "type": "Warning" if finding.is_warning else "Normal",
        "reason": finding.reason.value,
        "message": finding.message[:_LONGEST_MESSAGE],
        "source": {"component": "kubefit"},
        "count": 1,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
    }
    await cluster.create(api.EVENTS, event)
