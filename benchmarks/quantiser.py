"""The time and memory of quantising and compiling MiniLM, which it downloads, and of a large pool.

python -m benchmarks.quantiser
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import samples
from tests.helpers.tflite_writer import Writer

MOST_SECONDS = 30
MOST_MIB = 2048
MOST_GROWTH = 2.2
"""For twice the samples, or twice the layers."""
MOST_POOL_SECONDS = 1
_HALFWAY = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"

_MEASURE = """
import json, resource, sys, time, numpy, tilewright
options = {"outputs": sys.argv[3:]}
if sys.argv[2:]:
    options["calibration"] = data = dict(numpy.load(sys.argv[2]))
    options["input_shapes"] = {name: array[:1].shape for name, array in data.items()}
start = time.process_time()
tilewright.compile(sys.argv[1], "transformer", **options)
mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([time.process_time() - start, mebibytes]))
"""


def measure(*arguments: object) -> list[float]:
    """CPU seconds, with the compiler's imports, and peak MiB, in a process of its own."""
    command = [sys.executable, "-c", _MEASURE, *map(str, arguments)]
    figures: list[float] = json.loads(subprocess.check_output(command))
    return figures


def main() -> int:
    model, net = hf_hub_download(samples.MINILM, "onnx/model.onnx"), Writer(0)
    pooled = net.average_pool(net.input((1, 40, 40, 3)), 33, 1, padding="SAME")
    with tempfile.TemporaryDirectory() as folder:
        pool, _ = measure(net.save(Path(folder, "pool.tflite"), [pooled]))
        for count in 32, 64:
            np.savez(Path(folder, str(count)), **samples.tokens(samples.manual(count)))
        seconds, mebibytes = measure(model, Path(folder, "64.npz"))
        fewer, _ = measure(model, Path(folder, "32.npz"))
        shallow, _ = measure(model, Path(folder, "64.npz"), _HALFWAY)
    print(f"MiniLM, with 64 sentences, compiles in {seconds:.1f} s of CPU and {mebibytes:.0f} MiB")
    print(f"With half the sentences: {fewer:.1f} s; with half the layers: {shallow:.1f} s")
    print(f"A 33x33 average pool compiles in {pool:.2f} s")
    quick = seconds < min(MOST_SECONDS, MOST_GROWTH * min(fewer, shallow))
    if quick and mebibytes < MOST_MIB and pool < MOST_POOL_SECONDS:
        return 0
    limits = f"{MOST_SECONDS} s, {MOST_MIB} MiB, {MOST_GROWTH} times and {MOST_POOL_SECONDS} s"
    print(f"MISSED: the limits are {limits}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
