#!/usr/bin/env bash
# A machine of its own for programs that need real root: new namespaces, a cgroup subtree, and a read-only view of
# the host in which only SHARED is writable.
#
#   sandbox.sh hold STATE SHARED COMMAND...   runs COMMAND as process 1 until standard input ends, then cleans up
#   sandbox.sh enter STATE COMMAND...         runs COMMAND beside it
set -euo pipefail

# Prints CONTROLLERS:MOUNT_POINT:OWN_CGROUP for each hierarchy. Version 2 names no controllers.
hierarchies() {
  local controllers own mount
  while IFS=: read -r _ controllers own; do
    mount=/sys/fs/cgroup/${controllers#name=}
    if [[ -z $controllers && -d $mount/unified ]]; then
      mount+=unified
    elif [[ -z $controllers ]]; then
      # In version 2, only the root may both hold processes and pass controllers down.
      own=/
    fi
    [[ ! -e $mount/cgroup.procs ]] || echo "$controllers:$mount:$own"
  done </proc/self/cgroup
}

make_cgroup() {
  mkdir "$1"
  # In version 1, a cpuset takes no process until it has CPUs and memory nodes.
  local file
  for file in cpuset.cpus cpuset.mems; do
    [[ ! -e $1/$file || ! -e $1/../$file ]] || cat "$1/../$file" >"$1/$file"
  done
}

# Moves this shell into the sandbox's cgroups, or into a child of each.
join_cgroups() {
  local cgroup
  while read -r cgroup; do echo 0 >"$cgroup/${1-}/cgroup.procs"; done <"$state/cgroups"
}

clean_up() {
  local cgroup
  # The kernel ends a PID namespace's processes with its first, and then its mounts and its network.
  [[ -z ${unshare-} ]] || kill -KILL "$unshare" || true
  while read -r cgroup; do
    for _ in {1..300}; do
      find "$cgroup" -depth -type d -delete 2>/dev/null && break
      sleep 0.1
    done
    [[ ! -e $cgroup ]] || echo "cannot remove $cgroup" >&2
  done <"$state/cgroups"
}

hold() {
  local mount own cgroup
  hierarchies >"$state/hierarchies"
  : >"$state/cgroups"
  trap clean_up EXIT
  while IFS=: read -r _ mount own; do
    cgroup=$mount$own/snigate-test-$$
    make_cgroup "$cgroup"
    echo "$cgroup" >>"$state/cgroups"
    make_cgroup "$cgroup/init"
  done <"$state/hierarchies"
  setpriv --pdeathsig KILL unshare --net --mount --pid --uts --ipc --fork --kill-child "$0" take_root "$state" "$@" &
  unshare=$!
  read -r || true
}

# The cgroup that a process is in when it makes a cgroup namespace is the root of that namespace.
take_root() {
  join_cgroups
  exec unshare --cgroup "$0" furnish "$state" "$@"
}

mount_own_sys() {
  local controllers mount
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r controllers mount _; do
    mkdir -p "$mount"
    if [[ $controllers ]]; then
      mount -t cgroup -o "$controllers" cgroup "$mount"
    else
      mount -t cgroup2 cgroup2 "$mount"
    fi
  done <"$state/hierarchies"
}

mount_own_dev() {
  local device
  mkdir /run/dev
  mount -t tmpfs -o mode=755 tmpfs /run/dev
  for device in null zero full random urandom tty; do cp -a "/dev/$device" /run/dev; done
  mkdir /run/dev/{shm,pts,mqueue}
  mount -t devpts -o newinstance devpts /run/dev/pts
  ln -s pts/ptmx /run/dev/ptmx
  ln -s /proc/self/fd /run/dev/fd
  # The kubelet insists on opening it.
  cp -a /dev/null /run/dev/kmsg
  mount --move /run/dev /dev
}

furnish() {
  local shared=$1 outer_pid
  shift
  read -r outer_pid _ </proc/self/stat
  join_cgroups init
  mount_own_sys
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir -m 1777 /run/tmp
  mount_own_dev
  mount -t proc proc /proc
  # Of the sysctls, only those under net/ belong to a namespace.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mount --bind "$shared" "$shared"
  mount -o remount,bind,ro /
  ip link set lo up
  echo "$outer_pid" >"$state/pid"
  exec "$@"
}

enter() {
  join_cgroups init
  exec nsenter --target "$(<"$state/pid")" --net --mount --pid --uts --ipc --cgroup \
    env --chdir="$state" TMPDIR=/run/tmp "$@"
}

step=$1 state=$2
shift 2
"$step" "$@"
