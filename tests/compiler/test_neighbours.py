"""The search for groups: blocks that repeat, and neighbours that run side by side."""

import numpy as np

from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tests.helpers.exact import run_network
from tests.helpers.llama import seeded
from tests.helpers.tflite_writer import Writer
from tilewright.api import compile_graph
from tilewright.compiler.schedule import groups, repeats
from tilewright.llm.integers import Builder, Rows, stored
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


def test_vector_layers_hide_under_a_product_whose_sums_go_through_dram(monkeypatch):
    b, (layer,) = Builder(), seeded(bits=4, layers=1, width=1024, hidden=1024).layers
    x = b.tensor("x", (64, 1024), stored(np.int32, 1))
    y = b.dense("down", layer.down, Rows(*b.by_rows("rows", x, np.int16)), x, x)
    graph = Graph((x,), (y,), tuple(b.ops))

    def cycles():
        return compile_graph(graph, TRANSFORMER).run(np.ones(x.shape, np.int32)).report.cycles

    side_by_side = cycles()
    monkeypatch.setattr(groups, "is_spilling", lambda unit: False)
    assert side_by_side < 0.95 * cycles()
