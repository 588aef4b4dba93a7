"""Run each asv benchmark once, on its first parameters, to show that it still works."""

import json
import re
import subprocess
import sys
from pathlib import Path


def asv(*arguments):
    subprocess.run([sys.executable, "-m", "asv", *arguments], check=True)


def first_case(benchmark):
    values = ", ".join(choices[0] for choices in benchmark["params"])
    return re.escape(benchmark["name"] + (f"({values})" if values else ""))


asv("machine", "--yes")
asv("run", "--python=same", "--bench", "just-discover")
found = json.loads(Path(".asv/results/benchmarks.json").read_text())
cases = [first_case(benchmark) for name, benchmark in found.items() if name != "version"]
asv("run", "--python=same", "--quick", "--show-stderr", "--bench", f"^({'|'.join(cases)})$")
