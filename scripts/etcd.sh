# Sourced from the repository's root. Fetches into .tools/ what the cluster's build and tests need, unless it
# is on the PATH: protoc from gRPC's wheel, and Debian's or Ubuntu's build of etcd.

export PATH="$PATH:$PWD/.tools/usr/bin"
mkdir -p .tools/usr/bin

if ! command -v protoc >/dev/null; then
    python3 -m pip install --quiet --no-deps --upgrade --target .tools/protoc 'grpcio-tools==1.*'
    cat >.tools/usr/bin/protoc <<'SCRIPT'
#!/bin/sh
PYTHONPATH="$(dirname "$0")/../../protoc" exec python3 -m grpc_tools.protoc "$@"
SCRIPT
    chmod +x .tools/usr/bin/protoc
fi

if ! command -v etcd >/dev/null; then
    (
        mkdir -p .tools/apt/partial
        cd .tools/apt
        apt=(apt-get -qq -o "Dir::State::Lists=$PWD" -o "Dir::Cache=$PWD" -o Debug::NoLocking=1)
        "${apt[@]}" update
        "${apt[@]}" download etcd-server
        dpkg -x etcd-server_*.deb ..
    )
fi
