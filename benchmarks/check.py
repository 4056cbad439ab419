"""How long `orchestrate check` takes, as a whole command: python -m benchmarks.check [REPEATS]"""

import subprocess
import sys
from statistics import median

from benchmarks.runs import COMMAND, timed

FORMS = {"check --passive": "OK", "check": "HEALTHY"}


def main(repeats: int) -> None:
    for form, clear in FORMS.items():
        command = [*COMMAND, *form.split()]
        first = timed(command)
        times = [timed(command) for _ in range(repeats)]
        print(
            f"{form}: median {median(times):.2f} s, from {min(times):.2f} to {max(times):.2f} s "
            f"in {repeats} runs after a first one of {first:.2f} s"
        )
        shown = subprocess.run([*command, "-v"], capture_output=True, text=True, check=False)
        for line in shown.stderr.splitlines():
            print(f"  {line.partition('orchestrator: ')[2] or line}")
        print(f"  {shown.stdout}", end="")
        if not shown.stdout.startswith(clear):
            print(f"  The line is not {clear}, so these may not be the times of a whole check.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
