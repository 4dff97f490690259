#!/usr/bin/env bash
# Sets up what is missing, then runs the tests. Arguments go to pytest.
cd "$(dirname "$0")" || exit
exec "${PYTHON:-python3}" scripts/bootstrap.py --dev -m pytest "$@"
