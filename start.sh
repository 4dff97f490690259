#!/usr/bin/env bash
# Sets up what is missing, then starts Longtalk. Flags are passed on: try --help.
here=$(dirname "$0")
for python in "${PYTHON:-python3}" python python3.15; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 7))' &>/dev/null; then
    exec "$python" "$here/scripts/bootstrap.py" "$here/server.py" "$@"
  fi
done
echo "Longtalk needs Python, and found none; install Python 3.15 from python.org or your system's packages." >&2
exit 1
