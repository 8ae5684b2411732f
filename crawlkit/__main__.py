import sys

from crawlkit.cmdline import execute

if __name__ == "__main__":
    if sys.argv[-1] == "--as-worker":  # Every user can read a command line, so it has no secrets.
        import json

        sys.argv[1:] = json.load(sys.stdin)
    execute()
