"""Turns what earlier releases stored into the present formats. No other module knows the older ones."""

import json
import re
from dataclasses import asdict, replace
from typing import Any

from twinspark.errors import SetupError
from twinspark.model.baseline import Baseline, Logic
from twinspark.model.coverage import FOREVER
from twinspark.model.manifest import Manifest
from twinspark.run.state.owners import short_digest
from twinspark.spark.hidden_columns import VERSION

Json = dict[str, Any]
_NAMED_TIME = re.compile(r"io\.debezium\.time\.\w+|org\.apache\.kafka\.connect\.data\.(Date|Time|Timestamp)")


def sink_alias(name: str, identity: str | None) -> str:
    """Baselines 1 and 2 know a sink by its identity or, failing that, by its name. They do not know its server."""
    return f"sink {name}" if identity is None else identity


def baseline_from(fields: Json, store: str, has_handover: bool) -> Baseline:
    """`has_handover` is whether the pipeline says handover=."""
    if fields["version"] > Baseline.version:
        raise SetupError("the pipeline's baseline was written by a newer twinspark. Upgrade.")
    if fields["version"] == 1:
        fields = fields | {"keys": [_with_unknown_hashes(frame) for frame in fields["keys"]]}
    return Baseline.from_json(_baseline_3(fields, store, has_handover) if fields["version"] < 3 else fields)


def _with_unknown_hashes(frame: Json) -> Json:
    """A later copy of these records then passes for an equal one."""
    hashes = {"name": VERSION, "type": "long", "nullable": True, "metadata": {}}
    return frame | {"schema": frame["schema"] | {"fields": [*frame["schema"]["fields"], hashes]}}


def _baseline_3(old: Json, store: str, has_handover: bool) -> Json:
    servers = {what: short_digest(old["source"][what]) for what in ("Kafka cluster", "topic")}
    sinks = [*old["sink_ids"], *(sink_alias(name, None) for name in old["sinks"])]
    run = {"at": old["cut_at"], "owner": {"sources": servers, "sinks": sinks}}
    kept = "cut", "sinks", "sink_ids", "result_types", "keys_from", "closed_until", "whole_from", "is_partial"
    bounds = (mark for mark in old["marks"] if mark["subject"] == old["logic"]["steps"])
    return {name: old[name] for name in kept} | {
        "run": run | {"logic": old["logic"], "source": old["source"]},
        "totals": old["totals"] | {"store": store},
        "keys": [frame | {"store": store} for frame in old["keys"]],
        "time_bounds": [{"partition": m["partition"], "offset": m["offset"], "time": m["value"]} for m in bounds],
        "overlap": _overlap(old, has_handover) if old["handover"] or old["history_from"] is not None else None,
    }


def _overlap(old: Json, has_handover: bool) -> Json:
    """History counted before a boundary in time. So that no removed record comes back, it once had all before that."""
    time, boundary, began, seen_until = old["handover"], old["boundary"], old["history_from"], dict[str, int]()
    for mark in old["marks"]:
        if mark["subject"] == "archived before" or (mark["subject"] == f"time {time}" and mark["value"] <= boundary):
            seen_until[str(mark["partition"])] = max(mark["offset"], seen_until.get(str(mark["partition"]), 0))
    # Without handover=, the topic also counted before history's first record.
    presumed = [-FOREVER if has_handover or began is None else began, boundary]
    return {
        "identity": {"by": "time" if time else "place", "time": time},
        "history": None,
        "once_had": {},
        "removed": {},
        "presumed_had": presumed if time else None,
        "seen_until": seen_until,
        "only_in_topic": None,
        "history_from": began if time else None,
        "recent_from": boundary,
        "recent": None,
    }


def manifest_from(fields: Json, store: str, has_handover: bool) -> Manifest:
    if fields["version"] < 4:
        identity, baseline = dict(fields["identity"]), fields.get("baseline")
        logic = Logic(identity.pop("steps"), fields["steps_without_columns"], "", fields["spark_version"])
        fields = {name: value for name, value in fields.items() if name not in asdict(logic)} | {
            "version": 4,
            "identity": identity,
            "logic": asdict(logic),
            "layout": _without_unread_names(fields["layout"]),
            "compares_copies": fields["version"] >= 3,
            "baseline": baseline and baseline_from(baseline, store, has_handover).as_json(),
        }
    return replace(Manifest(**fields), logic=Logic(**fields["logic"]))


def _without_unread_names(layout: Json) -> Json:
    """State from before Connect's names had a meaning holds its times as plain numbers and text."""

    def unnamed(part: Json) -> Json:
        return {k: v for k, v in part.items() if not (k == "connect.name" and _NAMED_TIME.fullmatch(str(v)))}

    present = {name: value for name, value in layout.items() if name != "named_types"}
    if "schema" in layout and not layout.get("named_types"):
        present["schema"] = [json.dumps(json.loads(text, object_hook=unnamed)) for text in layout["schema"]]
    return present
