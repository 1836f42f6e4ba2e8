# Sourced from the repository's root. Fetches conda-forge's build of SeaweedFS into .tools/, unless it is on the PATH.
# Tests use it as a real S3 server.

export PATH="$PATH:$PWD/.tools/weed/bin"

if ! command -v weed >/dev/null; then
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$PWD/.tools/weed" --channel conda-forge 'seaweedfs=4.*'
    else
        echo "One test needs SeaweedFS: install micromamba, or put weed on the PATH" >&2
    fi
fi

# The stores' client would send even calls on loopback through a proxy.
export NO_PROXY="127.0.0.1${NO_PROXY:+,$NO_PROXY}" no_proxy="127.0.0.1${no_proxy:+,$no_proxy}"
