"""Stored state as plain values, for tests of the planner."""

from twinspark.model.baseline import Baseline, Logic, Owner, StoredFrame, WritingRun

LOGIC, OTHER_LOGIC = Logic("a", "a", "", "4"), Logic("b", "b", "", "4")


def run(at, logic=LOGIC, **source):
    return WritingRun(at, Owner({}, ["table"]), logic, source)


def baseline(at, cut=None, logic=LOGIC, **fields):
    return Baseline(run(at, logic), cut or {}, ["table"], [], StoredFrame("", {}, 0, 0), {}, **fields)
