# Sourced from the repository's root. Fetches maturin, which builds the wheel, into .tools/.

export PATH="$PWD/.tools/maturin/bin:$PATH"

[ -x .tools/maturin/bin/maturin ] || python3 -m pip install --quiet --upgrade --target .tools/maturin 'maturin>=1.9.4,<2'
