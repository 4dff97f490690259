"""Starts Longtalk from a checkout. start.sh and start.bat set up what it needs first."""

from modules.main import main

if __name__ == "__main__":
    main()
