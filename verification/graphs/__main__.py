"""Run random whole graphs against LiteRT and onnxruntime, and shrink those that fail."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from verification.graphs.recipes import CONFIGS, DRAWN, Recipe, draw, shrink
from verification.graphs.trial import FEATURES, build, check, failure

MOST_FAILURES = 10


def run(seed: int, backend: str, keep: Path) -> tuple[Counter[str], str | None]:
    """What a seed covered, and the report of its failure if it failed."""
    recipe = draw(seed)
    with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
        try:
            return check(recipe, Path(name), backend) + Counter([recipe.config_name]), None
        except Exception as error:
            return Counter(), _report(recipe, type(error), Path(name), backend, keep / str(seed))


def _report(recipe: Recipe, kind: type, folder: Path, backend: str, keep: Path) -> str:
    small = shrink(recipe, lambda each: type(failure(each, folder, backend)) is kind)
    keep.mkdir(parents=True, exist_ok=True)
    steps = ", ".join(step.kind for step in small.steps if step.kind)
    return (
        f"seed {recipe.seed} failed: {kind.__name__}: {failure(small, folder, backend)}\n"
        f"  shrunk to {steps} ({small}): {build(small, keep)[1]}\n"
        f"  replay: python -m verification.graphs --graphs 1 --seed {recipe.seed} "
        f"--backend {backend}"
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m verification.graphs", description=__doc__)
    parser.add_argument("--graphs", type=int, default=500, help="how many (default: 500)")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--backend", choices=("model", "rtl"), default="model")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    parser.add_argument(
        "--keep", type=Path, default=Path("build/graphs"), help="the folder for shrunk failures"
    )
    options = parser.parse_args(arguments)
    if options.graphs < 1 or (options.jobs is not None and options.jobs < 1):
        parser.error("--graphs and --jobs must be at least 1")
    seeds = range(options.seed, options.seed + options.graphs)
    totals, began = Counter[str](), time.monotonic()
    pool = ProcessPoolExecutor(options.jobs)
    try:
        one = partial(run, backend=options.backend, keep=options.keep)
        for done, (counts, report) in enumerate(pool.map(one, seeds, chunksize=10), 1):
            totals += counts + Counter(graphs=1, failures=bool(report))
            if report or done % 1000 == 0:
                print(report or f"{done:,} graphs in {time.monotonic() - began:.0f} s", flush=True)
            if totals["failures"] == MOST_FAILURES:
                break
    finally:
        pool.shutdown(cancel_futures=True)
    for names in ("tflite", "onnx"), (*CONFIGS, DRAWN), FEATURES, ("graphs", "bytes", "failures"):
        print("; ".join(f"{name}: {totals[name]:,}" for name in names))
    return int(bool(totals["failures"]))


if __name__ == "__main__":
    sys.exit(main())
