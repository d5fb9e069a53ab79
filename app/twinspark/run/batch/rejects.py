"""Keeps a batch's rejects, and holds them against its limit."""

from collections import Counter, defaultdict

from twinspark.compile.amounts import may_sum
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.display.text import plural
from twinspark.model.counts import Counts, Outcome
from twinspark.model.reject_limit import Amounts, RejectLimit, without_filtered
from twinspark.model.tally import within_range
from twinspark.run.batch.compute import Computation, Input
from twinspark.run.result import Result
from twinspark.run.write import rejects as policy


def account_for_rejects(
    computed: Computation, result: Result, limit: RejectLimit | None, keep_with: Settings | None, has_range: bool
) -> None:
    """With `keep_with`, the rejects go to their topic, also if the batch is then refused."""
    pipeline = computed.opened.pipeline
    if result.counts.late:
        result.problems.append(
            f"{plural(result.counts.late, 'record')} came late and stays left out: the topic had lost its beginning "
            "before any segments were stored, so whether it is a duplicate cannot be told.\n"
            "Only a history that holds it can put it in."
        )
    for each in (each for each in computed.inputs if each.counts.rejected):
        writer = (
            RejectsWriter.open(pipeline.named_rejects, each.reader, pipeline.live, keep_with) if keep_with else None
        )
        source = str(each.reader.source)
        result.problems += policy.keep_rejects(each.rejects(), each.counts.rejected, source, writer, result)
    # A ruined day must not hide among the good ones, nor a good one fail for them.
    wanted = [_in_range(each) if has_range else each.counts for each in computed.inputs]
    parts = [_judged(counts, each.counts) for counts, each in zip(wanted, computed.inputs, strict=True)]
    judged = sum(parts, Counts())
    if not judged.rejected:
        return
    if limit or not computed.plan.baseline:  # after a baseline, a few records are no sample of the source
        policy.refuse_too_many_rejects(sum(wanted, Counts()), result, limit)
    if limit and not limit.allows(judged.rejected, judged.read):
        raise policy.rejects_error(policy.too_many_rejected(judged, limit, " that no filter took"), result)
    for each, counts in zip(computed.inputs, parts, strict=True):  # nor may a broken topic hide behind a long history
        if limit and not limit.allows_in_part(counts):
            raise policy.rejects_error(policy.too_many_rejected(counts, limit, f" of {each.reader.label}"), result)
    amounts = _weighed(computed)
    policy.note_amounts(amounts, result)
    if limit and (name := limit.first_too_large(amounts)):
        advice = f"Mend the cause. To go on without these records, give --max-rejects {judged.rejected}."
        raise policy.rejects_error(policy.too_much_rejected(name, amounts[name], limit), result, advice=advice)


def _in_range(part: Input) -> Counts:
    read, rejected = within_range(part.counts, part.readings)
    return Counts(read, Counter({Outcome("the range", "rejected"): rejected}))


def _judged(wanted: Counts, of_all: Counts) -> Counts:
    """Filters are taken to remove the same share of a range as of all records."""
    read = wanted.read * without_filtered(of_all).read // max(1, of_all.read)
    return Counts(max(wanted.rejected, read), wanted.by_step)


def _weighed(computed: Computation) -> dict[str, Amounts]:
    """History and the topic may have different names for one amount. The last input's stands for both."""
    if not may_sum(computed.opened.pipeline.steps):
        return {}
    parts = [policy.weigh(each.weighing())[1] for each in computed.inputs]
    total: defaultdict[str, Amounts] = defaultdict(Amounts)
    for part in parts:
        for name, amounts in zip(parts[-1], part.values(), strict=False):
            total[name] += amounts
    return dict(total)
