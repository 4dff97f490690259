#!/usr/bin/env bash
# Sets up what is missing, then starts Longtalk. Flags are passed on: try --help.
here=$(dirname "$0")
exec "${PYTHON:-python3}" "$here/scripts/bootstrap.py" "$here/server.py" "$@"
