"""What holds for every command that the image runs."""

import os
import signal
import socket
from urllib.parse import urlsplit

from tests.cluster.conftest import Kubectl


def pod_of_the_image(name, **container):
    """A pod that runs once, with the operator's image and confinement."""
    operator = Kubectl("kubefit-system").get("deployment", "kubefit-operator")
    model = operator["spec"]["template"]["spec"]
    container |= {key: model["containers"][0][key] for key in ("image", "securityContext")}
    spec = {
        "containers": [container | {"name": name}],
        "securityContext": model["securityContext"],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 20,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def test_a_pod_stops_though_its_command_has_set_no_signal_handler(kubectl, eventually):
    """As with every command while it starts. `plan` never sets one, and here it is kept waiting."""
    node = urlsplit(os.environ["KUBEFIT_FILES_URL"]).hostname
    with socket.create_server((node, 0)) as source:
        url = f"http://{node}:{source.getsockname()[1]}/model.gguf"
        pod = pod_of_the_image("starting", args=["plan", url])
        pod["metadata"]["finalizers"] = ["test.kubefit.dev/read-its-status"]
        kubectl.apply(pod)
        source.settimeout(120)

        def ended():
            statuses = kubectl.get("pod", "starting")["status"].get("containerStatuses")
            return statuses and statuses[0]["state"].get("terminated")

        with source.accept()[0]:
            kubectl("delete", "pod", "starting", "--wait=false")
            ending = eventually(ended)
    kubectl("patch", "pod", "starting", "-p", '{"metadata": {"finalizers": null}}')

    assert ending["exitCode"] == 128 + signal.SIGTERM


def test_the_image_has_no_rpc_backend(kubectl, eventually):
    """The engine's wheel has one for the tests. Its protocol has no authentication."""
    search = ["find", "/opt", "/usr", "-name", "libggml*", "-printf", r"%f\n"]
    kubectl.apply(pod_of_the_image("listing", command=search))
    eventually(lambda: kubectl.get("pod", "listing")["status"]["phase"] in ("Succeeded", "Failed"))
    libraries = kubectl("logs", "listing").splitlines()

    assert any(name.startswith("libggml-cpu") for name in libraries), libraries
    assert not [name for name in libraries if "rpc" in name]
