"""The search for groups: blocks that repeat, and neighbours that run side by side."""

from dataclasses import replace

import numpy as np

from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tests.helpers.exact import run_network
from tests.helpers.llama import seeded
from tests.helpers.tflite_writer import Writer
from tilewright.api import compile_graph
from tilewright.compiler.schedule import groups, repeats
from tilewright.llm.integers import Builder, Rows, stored, wide
from tilewright.ops.ir import Graph


def test_later_blocks_follow_the_way_through_the_first(tmp_path, monkeypatch):
    net, tried, plan_bands = Writer(1), [], groups.plan_bands
    x = net.input((2, 8))
    for _ in range(40):
        x = net.add(x, net.dense(net.softmax(net.dense(x, 12)), 8))
    monkeypatch.setattr(groups, "plan_bands", lambda *args: tried.append(1) or plan_bands(*args))
    monkeypatch.setattr(groups, "_MOST_FUSED", 2)
    monkeypatch.setattr(repeats, "_SEASONED", 16)
    followed, count = run_network(tmp_path, net, [x], TINY_VECTOR), len(tried)
    monkeypatch.setattr(repeats, "_CONTEXT", 1000)
    searched = run_network(tmp_path, net, [x], TINY_VECTOR)
    assert count < (len(tried) - count) / 2
    assert followed.cycles < 1.05 * searched.cycles


def test_vector_layers_hide_under_a_product_whose_sums_go_through_dram():
    b, matrix = Builder(), seeded(bits=4, layers=1, width=256, hidden=1536).layers[0].up
    x = b.tensor("x", (128, 256), stored(np.int8, 1 / 127))
    rows, _ = b.by_rows("rows", b.dense("up", matrix, Rows(x), wide(256)), np.int16)
    model = compile_graph(Graph((x,), (rows,), tuple(b.ops)), replace(TRANSFORMER, block_scales=1))
    report = model.run(np.ones(x.shape, np.int8)).report
    assert report.cycles < 0.9 * sum(report.engines[name]["busy"] for name in ("gemm", "vector"))
