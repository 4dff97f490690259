#!/usr/bin/env bash
# Sets up what is missing, then runs the tests. Arguments go to pytest; without any, two processes share the tests.
cd "$(dirname "$0")" || exit
[ $# -eq 0 ] && set -- --numprocesses 2 --dist loadfile
exec "${PYTHON:-python3}" scripts/bootstrap.py --dev -m pytest "$@"
