"""Run Dispatcher and its peers on the same work, and print medians, ratios and targets."""

import argparse
import json
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks.cases import CASES, ON_POSTGRES_ONLY
from benchmarks.chart import chart
from benchmarks.databases import POSTGRES, STORES
from benchmarks.lab import REPEATS, Lab
from benchmarks.machine import machine
from benchmarks.report import Row, table


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:10} {c.__doc__}" for name, c in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all")
    add("--scale", type=float, default=1, metavar="F", help="multiply the sizes by this")
    add("--repeat", type=int, metavar="N", help=f"default: {REPEATS}, or 1 for slow measurements")
    add("--store", choices=STORES, help="use this store alone")
    add("--no-peers", action="store_true", help="measure Dispatcher alone")
    add("--json", type=Path, metavar="FILE", help="save every sample")
    add("--load", type=Path, metavar="FILE", help="run nothing; show what --json saved")
    add("--chart", type=Path, metavar="FILE", help="draw the headline ratios as SVG")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if not 0 < options.scale <= 10:
        parser.error(f"--scale is {options.scale:g}; give more than 0 and at most 10")
    if options.repeat is not None and options.repeat < 1:
        parser.error(f"--repeat is {options.repeat}; give at least 1")
    return options


def measure(options):
    stores = [STORES[options.store]] if options.store else list(STORES.values())
    with Lab(stores, options.scale, options.repeat, not options.no_peers) as lab:
        results = {"machine": machine(lab), "scale": options.scale, "failed": [], "rows": []}
        for name in options.cases or CASES:
            if CASES[name] in ON_POSTGRES_ONLY and POSTGRES not in stores:
                print(f"{name}: left out, because it needs {POSTGRES}", file=sys.stderr)
                continue
            print(f"{name}:", file=sys.stderr)
            began = time.monotonic()
            try:
                for row in CASES[name](lab):
                    results["rows"].append(asdict(row))
            except Exception:
                traceback.print_exc()
                results["failed"].append(name)
            print(f"  {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
            if options.json:
                write(options.json, json.dumps(results, indent=1) + "\n")
    return results


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def main():
    options = parse_options()
    results = json.loads(options.load.read_text()) if options.load else measure(options)
    rows = [Row(**fields) for fields in results["rows"]]
    print(f"{table(rows)}\n\n{results['machine']}")
    if results["scale"] != 1:
        print(f"\nSizes are scaled by {results['scale']:g}; the targets are for the full sizes.")
    if options.chart:
        write(options.chart, chart(rows))
    if results["failed"]:
        sys.exit(f"these cases failed: {', '.join(results['failed'])}")


if __name__ == "__main__":
    main()
