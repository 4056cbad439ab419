"""The first program in a container that a command starts: `python entry.py FILE`.

It takes the role's environment from the file, so no runtime parses or evaluates a user's values,
and no other user sees them in a command line. An image's Python may be old, and must get far enough
to say so.
"""

import json
import os
import sys
from pathlib import Path


def main(file: str) -> None:
    role = json.loads(Path(file).read_text())
    for device in role["devices"]:
        if not os.access(device, os.R_OK | os.W_OK):
            sys.exit(f"the user may open {device}, but not in this container")
    if role["pid"] and os.getpid() >= role["pid"]:
        sys.exit(f"the runtime has used up the PID {role['pid']}, which the role was to have")
    environment = dict(os.environ, **role["environment"])
    for name in role["paths"]:  # The image's own come last.
        entries = [*environment[name].split(":"), *os.environ.get(name, "").split(":")]
        environment[name] = ":".join(dict.fromkeys(filter(None, entries)))
    os.execve(sys.executable, [sys.executable, *role["arguments"]], environment)


if __name__ == "__main__":
    main(sys.argv[1])
