# shellcheck shell=bash
# Installs what ./run needs, on Debian 12 or Ubuntu 24.04 and later. Sourced by ./run.

# The Python environment of the tests and linters. It is large, so all checkouts share it.
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/quire/venv

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "run: there is no apt-get here, so these or their equivalents must be present: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  if [[ $EUID -ne 0 ]]; then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  echo "run: installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-remove --no-install-recommends "${missing[@]}" >&2 ||
    fail "nothing was removed. If that is what stopped apt, decide with: apt-get install ${missing[*]}"
}

is_debian_12() { grep -qs '^12\.' /etc/debian_version || grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; }

install_build_packages() {
  local boost=libboost-dev
  if is_debian_12; then boost=libboost1.81-dev; fi # Its default is too old for coroutines.
  local curl=libcurl4-openssl-dev
  if is_installed libcurl4-gnutls-dev; then curl=libcurl4-gnutls-dev; fi # They conflict.
  install_packages ca-certificates ccache cmake g++ ninja-build pkg-config "$boost" \
    "$curl" libfmt-dev libpcre2-dev libspdlog-dev libssl-dev libutf8proc-dev \
    libyaml-cpp-dev nlohmann-json3-dev prometheus-cpp-dev \
    libjpeg-dev libmpg123-dev libpng-dev libsndfile1-dev libsoxr-dev libwebp-dev
}

# For ranks on the CPU, transfers between instances and KV events. One device needs none of them.
install_cluster_packages() { install_packages libgloo-dev libucx-dev libzmq3-dev; }

install_helm() {
  if command -v helm >/dev/null || ! command -v micromamba >/dev/null; then return; fi
  [[ -x $TOOLS/helm/bin/helm ]] || micromamba create -y -q -p "$TOOLS/helm" -c conda-forge kubernetes-helm >&2
  PATH=$PATH:$TOOLS/helm/bin
}

install_test_packages() {
  install_build_packages
  install_cluster_packages
  install_packages espeak-ng ffmpeg git iproute2 libgmock-dev libgtest-dev openssl python3-dev \
    python3-venv
  if ! cmp -s "$ROOT/tests/requirements.txt" "$TOOLS/requirements.txt"; then
    echo "run: installing the Python test tools in $TOOLS" >&2
    [[ -x $TOOLS/bin/pip ]] || python3 -m venv "$TOOLS"
    "$TOOLS/bin/pip" install --quiet --requirement "$ROOT/tests/requirements.txt"
    cp "$ROOT/tests/requirements.txt" "$TOOLS/requirements.txt"
  fi
}

install_browser() {
  if grep -qs '^ID=ubuntu' /etc/os-release; then # Its own Chromium is a snap.
    "$TOOLS/bin/playwright" install --with-deps --only-shell chromium
  else
    install_packages chromium
  fi
}

install_fuzz_packages() {
  local version=18
  if is_debian_12; then version=16; fi
  install_packages "clang-$version" "libclang-rt-$version-dev"
  # shellcheck disable=SC2034
  FUZZ_COMPILER=clang++-$version
}
