# shellcheck shell=sh
# Sourced from the project's root by the scripts that need servers and a virtual environment.

has() { command -v "$1" >/dev/null 2>&1; }
step() { printf '\n== %s\n' "$*"; }

has_postgres() { has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; }

missing_servers() {
    [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ] || has rabbitmq-server || echo rabbitmq-server
    has_postgres || echo postgresql
    has ps || echo procps
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || echo python3-venv
}

# Debian starts a server as it installs it, unless policy-rc.d says no. Any existing policy stands.
APT_INSTALL='
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
        trap "rm -f $policy" EXIT
        trap "exit 1" HUP INT TERM
        printf "#!/bin/sh\nexit 101\n" >$policy
        chmod 755 $policy
    fi
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends "$@"
'

install_packages() {
    step "Installing Debian packages: $*"
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    if ! { has apt-get && has "${as_root:-sh}" && $as_root sh -ec "$APT_INSTALL" install "$@"; }; then
        echo "$0: can't install these; install them, then run it again: $*" >&2
        exit 1
    fi
}

# Takes a dependency group, then the Debian packages that are missing beside the servers.
set_up() {
    group=$1
    shift
    # shellcheck disable=SC2046  # One word for each package.
    set -- $(missing_servers) "$@"
    [ $# = 0 ] || install_packages "$@"

    step "Installing the project into .venv"
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    PATH="$PWD/.venv/bin:$PATH"
    export PIP_DISABLE_PIP_VERSION_CHECK=1
    python -m pip install --quiet 'pip>=25.1' # The first with --group.
    python -m pip install --quiet --editable '.[all]' --group "$group"
}
