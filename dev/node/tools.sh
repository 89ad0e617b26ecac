#!/bin/bash
# Fetches the cluster's programs into the cache. Nothing is installed on the machine.
set -euo pipefail
source "$(dirname "$0")/settings.sh"

conda_prefix() {
  local name=$1
  shift
  logged "$TOOLS/$name.log" micromamba create --yes --prefix "$TOOLS/$name" \
    --override-channels --channel conda-forge "$@"
}

unpack_debian_packages() {
  local archive apt=(-o "Dir::Cache=$TOOLS/apt" -o "Dir::State::Lists=$TOOLS/apt/lists")
  mkdir -p "$TOOLS"/apt/{archives,lists}/partial
  # Fails if any one source is unreachable; the download below fails if a needed one was.
  apt-get "${apt[@]}" update >"$TOOLS/apt-update.log" 2>&1 || true
  logged "$TOOLS/apt.log" apt-get "${apt[@]}" install --yes --download-only --reinstall \
    --no-install-recommends "${DEBIAN_PACKAGES[@]}"
  for archive in "$TOOLS"/apt/archives/*.deb; do dpkg --extract "$archive" "$TOOLS/debian"; done
  rm -r "$TOOLS/apt"
}

# Puts unpacked programs on the PATH, with the unpacked libraries visible to them alone.
expose() {
  local name program libraries
  libraries=$(find "$TOOLS/debian" -type d -name '*-linux-gnu' -printf '%p:')
  for name; do
    program=$(find "$TOOLS/debian" -type f -path "*bin/$name")
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "${libraries%:}" "$program" >"$TOOLS/bin/$name"
    chmod +x "$TOOLS/bin/$name"
  done
}

[[ ! -e $TOOLS/complete ]] || exit 0
rm -rf "$TOOLS"
mkdir -p "$TOOLS/bin"
step "Fetching Kubernetes $KUBERNETES_VERSION, Helm and buildah from conda-forge (once)"
conda_prefix kubernetes "${CONDA_PACKAGES[@]}"
conda_prefix builder "${BUILDER_PACKAGES[@]}"
step "Fetching containerd and the network tools with apt (once)"
unpack_debian_packages
expose containerd containerd-shim-runc-v2 ctr nft ip catatonit
touch "$TOOLS/complete"
