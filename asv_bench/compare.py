"""Print asv's workloads as Markdown tables, with fastada beside the peers that are installed."""

import argparse
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module

from asv_bench import benchmarks
from asv_bench.benchmarks.common import Table


def find_sections() -> dict[str, Callable[[], Iterator[Table]]]:
    """Return the `tables` function of each benchmark module that has one."""
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: import_module(f"{benchmarks.__name__}.{name}") for name in names}
    return {name: module.tables for name, module in modules.items() if hasattr(module, "tables")}


def print_table(table: Table) -> None:
    """Print each row as soon as it is measured."""
    print(f"### {table.title}\n")
    _print_row(table.header)
    _print_row(["---"] * len(table.header))
    for row in table.rows:
        _print_row(row)
    print()


def main() -> None:
    """Print the tables that the command line asks for."""
    sections = find_sections()
    parser = argparse.ArgumentParser(prog="python -m asv_bench.compare", description=__doc__)
    parser.add_argument("section", nargs="?", choices=sections, help="default: all")
    parser.add_argument("--only", default="", metavar="TEXT", help="tables with TEXT in the title")
    arguments = parser.parse_args()
    names = [arguments.section] if arguments.section else sections
    tables = [table for name in names for table in sections[name]()]
    wanted = [table for table in tables if arguments.only in table.title]
    if not wanted:
        parser.error(f"no title contains {arguments.only!r}: {[table.title for table in tables]}")
    # So that no timing, and no peak of memory, includes the compiler.
    subprocess.run([sys.executable, "-m", "fastada", "compile"], stdout=sys.stderr, check=True)
    for table in wanted:
        print_table(table)


def _print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
