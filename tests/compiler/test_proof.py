"""The program proof refuses a faulty compiler's output, and the faults that it refuses are real."""

import numpy as np
import pytest

import tilewright
from tests.helpers.configs import CONFIGS
from tests.helpers.oracle import Oracle, assert_same
from tests.helpers.planting import place_at_the_last_copy, plant, skip_the_proof
from tests.helpers.tflite_writer import Writer
from tilewright.cli import main
from tilewright.compiler import dram, link, network, partition
from tilewright.compiler.operators import elementwise, movement, products
from tilewright.compiler.proof.shadow import WrongProgram
from verification.graphs.recipes import draw
from verification.graphs.trial import Mismatch, failure

FAULTS = {
    "linker: one place for each tensor": (link._Placer.place, "!= at", "is None"),
    "linker: a view's offset is lost": (link._Placer.place, "start + view.offset", "start"),
    "linker: outputs die early": (link._touched, "results[:outputs]", "results[:0]"),
    "linker: inputs arrive late": (link._touched, "given[:inputs]", "given[:0]"),
    "linker: the host's reads do not count": (link._touched, "*step.reads", "*()"),
    "linker: others share the banks": (link.plan_data, "banks.stop + at", "at"),
    "plan: a place is reused at once": (dram.plan_dram, "entry[2] + _LINGER", "entry[2]"),
    "plan: a gap is too small": (dram._best_gap, ">= room", "> 0"),
    "plan: sizes are rounded down": (dram.plan_dram, "+ -storage.size %", "- storage.size %"),
    "order: the host goes too early": (partition.partition, "turn += 1", "turn -= 1"),
    "order: a result stays on chip": (network._flows, "> index]", "> index + 1]"),
    "views: a slice starts at 0": (movement.strided_slice, "[at + min", "[0 - 0 * min"),
    "views: parts are swapped": (
        movement._parts,
        "start, t.shape[axis])",
        "whole.shape[axis] - start - t.shape[axis], t.shape[axis])",
    ),
    "views: weights lack a block": (products._tiles, "*moves)", "*moves[1:])"),
    "views: the wrong operand": (elementwise._alone, "views[1 - first]", "views[first]"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_refused_where_it_would_give_wrong_bytes(tmp_path, monkeypatch, fault):
    plant(monkeypatch, *FAULTS[fault])
    for recipe in map(draw, range(400)):
        found = failure(recipe, tmp_path)
        assert not isinstance(found, Mismatch), f"the proof passed seed {recipe.seed}"
        if isinstance(found, WrongProgram):
            with monkeypatch.context() as unproved:
                skip_the_proof(unproved)
                if isinstance(failure(recipe, tmp_path), Mismatch):
                    return
    pytest.fail("no graph shows the fault")


def softmax_beside_a_product(net):
    view = net.transpose(net.input((1, 3, 4, 4)), (0, 2, 1, 3))
    return [net.add(net.softmax(view), net.dense(view, 4, keep_dims=True))]


def an_output_that_the_host_reads(net):
    view = net.transpose(net.input((2, 4, 3)), (1, 0, 2))
    return [view, net.softmax(view)]


def a_part_that_is_also_copied(net):
    part = net.max_pool(net.input((3, 4, 6, 1)), 1)
    return [net.dense(part, 2), net.concat([part, net.inputs[0]], 1), net.softmax(part)]


VIEWS = softmax_beside_a_product, an_output_that_the_host_reads


@pytest.mark.parametrize("saved", [False, True], ids=["compiled", "saved"])
@pytest.mark.parametrize("build", [*VIEWS, a_part_that_is_also_copied])
def test_the_host_reads_a_view_that_is_copied_later(tmp_path, build, saved):
    net = Writer(1)
    path = net.save(tmp_path / "net.tflite", build(net))
    model = tilewright.compile(path, CONFIGS["tiny"])
    if saved:
        model.save(tmp_path / "net.twb")
        model = tilewright.load(tmp_path / "net.twb")
    with model:
        for inputs in net.random_inputs(), net.random_inputs():
            outputs = model.run(*inputs, backend="rtl").outputs
            for actual, expected in zip(outputs, Oracle(path).run(*inputs), strict=True):
                assert_same(actual, expected)


@pytest.mark.parametrize("build", VIEWS)
def test_a_copy_that_is_not_yet_made_is_refused(tmp_path, monkeypatch, capsys, build):
    net = Writer(1)
    path = net.save(tmp_path / "net.tflite", build(net))
    place_at_the_last_copy(monkeypatch)
    assert main(["compile", str(path), "-o", str(tmp_path / "net.twb")]) != 0
    assert "SOFTMAX" in capsys.readouterr().err
    assert not (tmp_path / "net.twb").exists()


@pytest.mark.parametrize(
    "name", ["softmax_of_a_view.tflite", "view_as_two_outputs.tflite", "verify_false_alarm.onnx"]
)
def test_reported_models_verify_and_need_the_fix(models, monkeypatch, capsys, name):
    command = ["verify", str(models.parent / "cases" / name)]
    assert main(command) == 0
    place_at_the_last_copy(monkeypatch)
    assert main(command) != 0
    assert "could give wrong answers" in capsys.readouterr().err


def test_a_long_chain_of_views_needs_no_recursion(tmp_path):
    net = Writer(2)
    y = x = net.input((4, 6))
    for _ in range(600):
        y = net.slice(net.pad(y, [(0, 1), (0, 0)]), (1, 0), (5, 6), (1, 1))
    value = net.random_inputs()[0]
    with tilewright.compile(net.save(tmp_path / "net.tflite", [y])) as model:
        np.testing.assert_array_equal(model.run(value).outputs[0], np.full((4, 6), x.zero))
