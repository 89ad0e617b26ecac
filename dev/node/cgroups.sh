# Gives the cluster cgroups of its own, under v1 or v2. Sourced, never run.

CGROUP=kubefit-$CLUSTER

cgroup_v2() { [[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]; }

# Each hierarchy that this process is in: its folder under /sys/fs/cgroup, then the path in it.
v1_hierarchies() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    echo "${controllers:-unified} ${path%/}"
  done </proc/self/cgroup
}

# Replaces this shell with a command that runs in the new cgroups.
exec_in_new_cgroups() {
  # v2 has one tree, which belongs to systemd: ask it for a branch.
  if cgroup_v2; then
    exec systemd-run --quiet --collect --scope --unit "$CGROUP" --property Delegate=yes "$@"
  fi
  local name path folder setting
  while read -r name path; do
    # Below our own cgroup, so that any limit on the caller holds for the cluster too.
    folder=/sys/fs/cgroup/${name#name=}$path
    [[ -d $folder ]] || continue
    mkdir -p "$folder/$CGROUP"
    echo "$folder/$CGROUP" >>"$STATE/cgroups"
    if [[ $name == cpuset ]]; then
      for setting in cpuset.{cpus,mems}; do cat "$folder/$setting" >"$folder/$CGROUP/$setting"; done
    fi
    echo $BASHPID >"$folder/$CGROUP/cgroup.procs"
  done <<<"$(v1_hierarchies)"
  exec "$@"
}

# Replaces /sys with a read-only one whose cgroup mounts show only this cgroup namespace.
mount_sys() {
  local version=1 name
  if cgroup_v2; then version=2; fi
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  if ((version == 2)); then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # A cgroup that passes controllers on to its children may hold no process itself.
    mkdir /sys/fs/cgroup/daemons
    echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
    sed -E 's/[^ ]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r name _; do
    case $name in
    unified) mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
    name=*) mount --mkdir -t cgroup -o "none,$name" cgroup "/sys/fs/cgroup/${name#name=}" ;;
    *) mount --mkdir -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name" ;;
    esac
  done < <(v1_hierarchies)
}

# systemd removes a v2 scope when its last process ends.
remove_cgroups() {
  local folder
  [[ -e $STATE/cgroups ]] || return 0
  while read -r folder; do
    if [[ -d $folder ]]; then find "$folder" -depth -type d -delete; fi
  done <"$STATE/cgroups"
}
