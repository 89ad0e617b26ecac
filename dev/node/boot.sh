#!/bin/bash
# Starts the control plane and one node inside the namespaces of isolate.sh. It ends, taking the
# cluster with it, when any of their daemons does.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
cd "$STATE"
export HOME=$STATE KUBECONFIG=$STATE/super-admin.conf

declare -A daemons

daemon() {
  "${@:2}" &>"log/$1.log" &
  daemons[$!]=$1
}

# Runs the API server, and again each time that restart-api.sh has killed it.
restartable() {
  while true; do
    "$@" &
    echo $! >apiserver.pid
    wait $! || true
    rm apiserver.again 2>/dev/null || return
  done
}

await() {
  until "$@" &>/dev/null; do sleep 0.3; done
}

# Fills in each ${NAME} from settings.sh.
write_config() {
  local template text
  mkdir config
  for template in "$REPO"/dev/node/config/*; do
    text=$(<"$template")
    while [[ $text =~ \$\{([A-Z_]+)\} ]]; do
      local name=${BASH_REMATCH[1]}
      text=${text//"\${$name}"/"${!name}"}
    done
    echo "$text" >"config/${template##*/}"
  done
}

start_control_plane() {
  daemon etcd etcd --data-dir etcd --unsafe-no-fsync
  kubeadm init phase certs all --config config/kubeadm.yaml
  kubeadm init phase kubeconfig all --config config/kubeadm.yaml --kubeconfig-dir .
  daemon apiserver restartable kube-apiserver \
    --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$NODE_ADDRESS" \
    --service-cluster-ip-range "$SERVICE_RANGE" \
    --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --audit-policy-file config/audit.yaml --audit-log-path log/audit.log --audit-log-maxsize 4096 \
    --client-ca-file pki/ca.crt \
    --tls-cert-file pki/apiserver.crt \
    --tls-private-key-file pki/apiserver.key \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file pki/sa.pub \
    --service-account-signing-key-file pki/sa.key \
    --kubelet-client-certificate pki/apiserver-kubelet-client.crt \
    --kubelet-client-key pki/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  # For `kubectl logs` and `exec`.
  kubectl create clusterrolebinding apiserver-to-kubelet \
    --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client

  # At their usual 20 to 50 requests a second, these two would be what a benchmark measures.
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    --kube-api-qps 1000 --kube-api-burst 1000)
  daemon scheduler kube-scheduler "${common[@]}"
  # The long grace periods keep Ready the Node objects that have no kubelet behind them.
  daemon controller-manager kube-controller-manager "${common[@]}" \
    --node-monitor-grace-period 720h --node-startup-grace-period 720h \
    --root-ca-file pki/ca.crt --service-account-private-key-file pki/sa.key \
    --flex-volume-plugin-dir /var/lib/kubelet/volumeplugins
}

start_node() {
  daemon kubelet kubelet --config config/kubelet.yaml --kubeconfig kubelet.conf \
    --node-ip "$NODE_ADDRESS"
  daemon proxy kube-proxy --config config/kube-proxy.yaml
  daemon dns coredns -conf config/Corefile
  await kubectl wait --for condition=Ready "node/$NODE_NAME"
  await kubectl get serviceaccount default
}

write_config
mkdir files
# containerd passes its PATH on to nvidia_runtime.py, which needs a Python.
PATH=$REPO/.venv/bin:$PATH daemon containerd containerd --config config/containerd.toml
daemon files "$REPO/.venv/bin/python" "$REPO/dev/node/files.py" files "$NODE_ADDRESS" "$FILES_PORT"
start_control_plane
start_node
touch ready
wait -n -p ended || true
fail "${daemons[$ended]} stopped. Its log is $STATE/log/${daemons[$ended]}.log"
