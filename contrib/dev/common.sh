# shellcheck shell=bash
# What the scripts in contrib/ share.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# configure_in NAME [OPTION...]: prepares build/NAME, unless it has these options already.
configure_in() {
	local folder=$top/build/$1
	shift
	[ -x "$top/configure" ] || (cd "$top" && autoreconf -i 2>&1 | sed '/installing/d' >&2)
	if [ ! -f "$folder/Makefile" ] || [ "$(cat "$folder/options" 2>/dev/null)" != "$*" ]; then
		rm -rf "$folder"
		mkdir -p "$folder"
		(cd "$folder" && "$top/configure" -q "$@" && echo "$*" >options)
	fi
}

# Builds build/release/tensorfs, and names it in TENSORFS.
build_release() {
	configure_in release --enable-werror="${CI:+yes}"
	make -s -j"$(nproc)" -C "$top/build/release" >/dev/null
	export TENSORFS=$top/build/release/tensorfs
}

# run_tests NAME [MAKE_ARGUMENT...]: runs the tests in build/NAME. In CI a skipped test fails.
run_tests() {
	local folder=$top/build/$1 status=0
	shift
	make -s -j"$(nproc)" -C "$folder" check VERBOSE=1 "$@" 2>&1 | grep -vE '^  (CC|AR|CCLD) ' || status=$?
	find "$folder/tests" -name '*.log' -exec grep -hE '^[0-9]+ passed, [0-9]+ failed$' {} + |
		awk '{ passed += $1; failed += $3 } END { print passed + 0 " passed, " failed + 0 " failed" }'
	if [ -n "${CI:-}" ] && grep -q '^SKIP:' "$folder/test-suite.log"; then
		echo "a test was skipped" >&2
		status=1
	fi
	return $status
}

# use_python NAME PACKAGE...: puts a virtual environment with these packages first in PATH.
use_python() {
	local folder=${TENSORFS_VENV:-$top/build/python-$1}
	shift
	[ -x "$folder/bin/pip" ] || python3 -m venv "$folder"
	"$folder/bin/pip" install -q "$@"
	export PATH=$folder/bin:$PATH
}

# run_tools KIND [NAME...]: runs contrib/dev/KIND/KIND_NAME.py, or all of that kind.
run_tools() {
	PYTHONPATH=$top/contrib/dev/bench:$top/contrib/dev/interop:$top/tests python3 -B "$top/contrib/dev/main.py" "$@"
}
