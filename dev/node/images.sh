#!/bin/bash
# Builds the pause image, and the Dockerfile's image with each engine wheel that is given, into the
# OCI folder $STATE/images, with no Docker and no registry. Prints a tag for each wheel, one a line.
# Needs a mount namespace of its own.
set -euo pipefail
shopt -s inherit_errexit
source "$(dirname "$0")/settings.sh"

# The cached engine was compiled against this machine's libc, so the base is the same release.
RELEASE=$(source /etc/os-release && echo "$VERSION_CODENAME")
BASE_IMAGE=localhost/base:$RELEASE
POLICY=(--signature-policy "$TOOLS/builder/etc/containers/policy.json")
export TMPDIR=$CACHE/images/tmp CONTAINERS_CONF=$CACHE/images/containers.conf

buildah() {
  "$TOOLS/builder/bin/buildah" --root "$CACHE/images/store" --runroot /run/images \
    --storage-driver overlay "$@"
}

have() { buildah inspect --type image "$1" &>/dev/null; }

# image_from_folder NAME FOLDER CONFIG...
image_from_folder() {
  local name=$1 folder=$2 container
  shift 2
  container=$(buildah from "${POLICY[@]}" scratch)
  buildah copy --quiet "$container" "$folder" / >/dev/null
  buildah config "$@" "$container"
  buildah commit --quiet --rm "${POLICY[@]}" "$container" "$name" >/dev/null
}

build_pause() {
  install -D "$TOOLS/debian/usr/bin/catatonit" "$TMPDIR/pause/pause"
  image_from_folder "$PAUSE_IMAGE" "$TMPDIR/pause" --entrypoint '["/pause", "-P"]'
}

build_base() {
  step "Making a $RELEASE base image (once)"
  local components=main
  if grep -q '^ID=ubuntu' /etc/os-release; then components=main,universe; fi
  DEBOOTSTRAP_DIR=$TOOLS/debian/usr/share/debootstrap logged "$STATE/log/debootstrap.log" \
    "$TOOLS/debian/usr/sbin/debootstrap" --variant=minbase --components=$components \
    "$RELEASE" "$TMPDIR/base"
  rm -f "$TMPDIR"/base/var/cache/apt/archives/*.deb
  image_from_folder "$BASE_IMAGE" "$TMPDIR/base" --env PATH=/usr/sbin:/usr/bin:/sbin:/bin
}

# build_kubefit WHEEL NAME
build_kubefit() {
  local wheel=$1 name=$2 files
  files=$(ulimit -Hn)
  step "Building the image from the Dockerfile, with the engine in ${wheel%/*}"
  # pip trusts what this machine trusts during the build. Mounts leave nothing in the image.
  printf '[global]\ncert = /etc/machine-ca.crt\n' >"$TMPDIR/pip.conf"
  # buildah's default limits are higher than a root without CAP_SYS_RESOURCE may set.
  logged "$STATE/log/build.log" buildah build "${POLICY[@]}" --layers --pull=never \
    --isolation chroot --network host --ulimit "nofile=$files:$files" --ulimit nproc=4096:4096 \
    --volume "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}:/etc/machine-ca.crt:ro" \
    --volume "$TMPDIR/pip.conf:/etc/pip.conf:ro" \
    --build-arg "BASE=$BASE_IMAGE" --build-arg "BUILD_BASE=$BASE_IMAGE" \
    --build-context "engine=${wheel%/*}" --tag "$name" "$REPO"
}

# save IMAGE NAME
save() {
  buildah push --quiet --disable-compression "${POLICY[@]}" "$1" "oci:$STATE/images:$2"
}

# buildah keeps locks and caches in these whatever its --root.
mount -t tmpfs tmpfs /var/lib
hide_run
rm -rf "$TMPDIR" "$STATE/images"
mkdir -p "$TMPDIR"
# buildah insists on finding netavark, although these builds use the machine's network.
printf '[engine]\nhelper_binaries_dir = ["%s"]\n' "$TOOLS/debian/usr/lib/podman" >"$CONTAINERS_CONF"

have "$PAUSE_IMAGE" || build_pause
have "$BASE_IMAGE" || build_base
save "$PAUSE_IMAGE" "$PAUSE_IMAGE"
built=$IMAGE:$CLUSTER
for wheel; do
  build_kubefit "$wheel" "$built"
  # Tagged by content, so that Helm restarts the operator exactly when an image has changed.
  tag=dev-$(buildah inspect --type image --format '{{slice .FromImageID 0 12}}' "$built")
  save "$built" "$IMAGE:$tag"
  echo "$tag"
done
rm -rf "$TMPDIR"
