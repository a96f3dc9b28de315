# Finds the programs that the tests and the linters need, and installs the missing ones where it can.
# Source it from the root of the repository. Only Debian's packages go outside target/tools.

tools=$PWD/target/tools
export PATH=$tools/python/bin:$PATH:/usr/sbin:/sbin:$tools/conda/bin

# shellcheck disable=SC2034 # Read by name in install_missing.
declare -A debian_package=(
  [cc]=build-essential [conntrack]=conntrack [containerd]=containerd [ctr]=containerd [curl]=curl [haproxy]=haproxy
  [ip]=iproute2 [iptables]=iptables [javac]=default-jdk-headless [mvn]=maven [nft]=nftables [nsenter]=util-linux
  [prlimit]=util-linux [prometheus]=prometheus [promtool]=prometheus [python3]=python3-venv [redis-cli]=redis-tools
  [redis-server]=redis-server [runc]=runc [shellcheck]=shellcheck [static-busybox]=busybox-static [strace]=strace
  [strip]=binutils [systemctl]=systemd [tmux]=tmux [unshare]=util-linux
  [/lib/systemd/systemd]=systemd [/usr/lib/cni/bridge]=containernetworking-plugins
)
# shellcheck disable=SC2034
declare -A conda_package=(
  [actionlint]=actionlint [consul]=consul [etcd]=etcd [helm]=kubernetes-helm [javac]=openjdk=17
  [kube-apiserver]=kubernetes-server=1.34 [kube-controller-manager]=kubernetes-server=1.34
  [kube-proxy]=kubernetes-server=1.34 [kube-scheduler]=kubernetes-server=1.34 [kubelet]=kubernetes-server=1.34
  [kubectl]=kubernetes-client=1.34 [mvn]=maven [redis-cli]=redis-server [redis-server]=redis-server
  [shellcheck]=shellcheck [strace]=strace [tmux]=tmux
)

has() {
  case $1 in
    static-busybox) [[ -x /bin/busybox ]] && ! ldd /bin/busybox &>/dev/null ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

as_root() {
  if ((EUID == 0)); then "$@"; else has sudo && sudo --non-interactive "$@"; fi
}

install_from_debian() {
  has apt-get && as_root true 2>/dev/null || return 1
  echo "Installing from Debian: $*" >&2
  as_root apt-get update -qq >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null || return 1
  # Debian starts each server that it installs, and the tests start their own.
  local package
  for package; do
    if [[ $package =~ ^(containerd|haproxy|prometheus|redis-server)$ && -d /run/systemd/system ]]; then
      as_root systemctl disable --quiet --now "$package" || true
    fi
  done
}

install_from_conda() {
  local conda verb=create
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  [[ -d $tools/conda/conda-meta ]] && verb=install
  echo "Installing from conda-forge: $*" >&2
  "$conda" "$verb" --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge "$@" >&2
}

# install_missing TABLE INSTALLER PROGRAM...
install_missing() {
  local -n package_of=$1
  local installer=$2 program packages=()
  for program in "${@:3}"; do
    if ! has "$program" && [[ -v package_of[$program] ]]; then packages+=("${package_of[$program]}"); fi
  done
  ((${#packages[@]} == 0)) || "$installer" "${packages[@]}" || true
}

# Does what it can; `has` tells afterwards what is there.
provide() {
  install_missing debian_package install_from_debian "$@"
  install_missing conda_package install_from_conda "$@"
}

provide_python_packages() {
  local wanted=tests/clients/requirements.txt installed=$tools/python/requirements.txt
  cmp --silent "$wanted" "$installed" && return
  provide python3
  rm -rf "$tools/python"
  hash -r
  python3 -m venv "$tools/python" >/dev/null 2>&1 ||
    { install_from_debian python3-venv && python3 -m venv --clear "$tools/python"; } || return 1
  hash -r
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted" >&2 &&
    cp "$wanted" "$installed"
}

# provide_jars PROJECT: copies what tests/clients/PROJECT/pom.xml names into target/tools/PROJECT.
provide_jars() {
  local wanted=tests/clients/$1/pom.xml jars=$tools/$1
  cmp --silent "$wanted" "$jars/pom.xml" && return
  provide javac mvn
  has mvn || return 1
  echo "Installing from Maven Central: $1" >&2
  rm -rf "$jars"
  mvn --quiet --batch-mode --strict-checksums --file "$wanted" -DincludeScope=runtime -DoutputDirectory="$jars" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2 && cp "$wanted" "$jars"
}

# Points SNIGATE_TEST_CRDS at the upstream CRDs: those beside the checkout, or else a download.
provide_crds() {
  [[ -z ${SNIGATE_TEST_CRDS:-} ]] || return 0
  local directory=../shared/crds
  if [[ ! -d $directory ]]; then
    directory=$tools/crds
    provide curl
    scripts/fetch-crds "$directory" || return 1
  fi
  SNIGATE_TEST_CRDS=$(realpath "$directory")
  export SNIGATE_TEST_CRDS
}
