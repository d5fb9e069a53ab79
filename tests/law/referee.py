"""Runs a pipeline, and holds each run to the law.

Either the run failed, with cause, and no right row became wrong; or every served row equals the truth. After a refusal,
the referee follows its advice and runs again.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from twinspark import IncompleteError, TwinsparkError, audit, run_batch, run_stream
from twinspark.errors import CheckpointError, PartialDataError, PipelineError

MOST_ATTEMPTS = 5


class Excuse(NamedTuple):
    """A failure that the truth permits."""

    cause: str
    error: type[Exception]
    words: str = ""  # in the message
    advice: Callable[[], dict | None] | None = None  # mends the cause, or gives options for the next attempt

    def covers(self, error):
        if isinstance(error, IncompleteError) and self.error is not IncompleteError:
            return str(error).startswith("a repair has failed") and self.words in str(error)
        return isinstance(error, self.error) and self.words in str(error)


def differences(served, expected):
    return {
        f"{currency} {day or ''}".strip(): f"{served.get((currency, day))}, not {expected.get((currency, day))}"
        for currency, day in sorted(served.keys() | expected.keys())
        if served.get((currency, day)) != expected.get((currency, day))
    }


class Referee:
    def __init__(self, team, audit_at=None):
        self.team, self.world, self.truth, self.log = team, team.world, team.truth, team.log
        self.audit_at, self.moments = audit_at, 0  # a moment is the start or the end of a run
        self.has_baseline = self.is_checkpoint_outdated = self.is_baseline_lost = self.is_topic_new = False
        self.is_key_new = False  # since the last batch
        self.are_segments_lost = False  # or are of other steps
        self.ignored_currencies = ()  # another pipeline's, in a shared table

    def served(self):
        return {
            sink: {key: total for key, total in rows.items() if key[0] not in self.ignored_currencies}
            for sink, rows in self.world.served().items()
        }

    def is_right(self):
        return all(rows == self.truth.totals() for rows in self.served().values())

    def expect(self, *allowed):
        """Each row is that of one of the allowed results."""
        for sink, rows in self.served().items():
            keys = set(rows).union(*allowed)
            is_allowed = all(any(rows.get(key) == each.get(key) for each in allowed) for key in keys)
            assert is_allowed, f"{sink} serves {differences(rows, allowed[0])}"

    def expect_no_harm(self, before):
        truth = self.truth.totals()
        for sink, rows in self.served().items():
            right = [key for key in {*truth, *rows} if before[sink].get(key) == truth.get(key)]
            harmed = differences(*({key: each.get(key) for key in right} for each in (rows, truth)))
            assert not harmed, f"a run that failed made right rows of {sink} wrong: {harmed}"

    # Runs

    def batch(self, also=(), **options):
        self._pass_a_moment()
        if result := self._attempt(run_batch, lambda _: [*self._excuses_of_a_batch(), *also], options):
            self.note_batch()
            self.expect(self.truth.totals())
        self._pass_a_moment()
        return result

    def backfill(self, day):
        before = self.served()
        days = {"since": str(day), "until": str(day + timedelta(days=1))}
        if self._attempt(run_batch, lambda _: self._excuses_of_a_batch(), days):
            self.truth.note_backfill(day)
            for sink, rows in self.served().items():
                expected = {key: total for key, total in before[sink].items() if key[1] != day}
                expected |= {key: total for key, total in self.truth.totals().items() if key[1] == day}
                assert rows == expected, f"{sink} serves {differences(rows, expected)}"

    def stream(self, must_repair=False, also=(), **options):
        self._pass_a_moment()
        options |= {"once": True, "checkpoint": str(self.world.checkpoint)}
        must_repair |= self._is_overtaken()
        if result := self._attempt(run_stream, lambda given: [*also, *self._excuses_of_a_stream(given)], options):
            self.is_checkpoint_outdated = False
            if must_repair or result.counts.late or self._begins_with_a_batch(options):
                self.note_batch()
            # A stream need not see what has changed in history since the last batch, but it may.
            from_baseline = self.truth.totals_of_a_stream()
            self.expect(from_baseline, self.truth.totals())
            self.truth.note_stream()
            if not self.truth.shape.has_history or (self.truth.totals() != from_baseline and self.is_right()):
                self.note_batch()  # over a topic alone, it stores segments as a batch does
        self._pass_a_moment()
        return result

    def either(self):
        self.team.chance.choice([self.batch, self.stream])()

    def note_batch(self):
        self.truth.note_batch()
        self.has_baseline, self.is_baseline_lost, self.is_key_new = True, False, False

    def expect_refusal(self, what, error, run):
        """Of a run that has no right to the sinks."""
        self.log.append(f"RUN {what}")
        before = self.served()
        try:
            run()
        except error as refusal:
            self.log.append(f"  refused: {refusal!r}")
        else:
            raise AssertionError(f"{what} was not refused")
        assert self.served() == before, f"{what} was refused, but wrote"

    def _attempt(self, run, excuses_for, options):
        """The result, or None after a failure that nothing can mend. The advice that it follows goes into `options`."""
        for _ in range(MOST_ATTEMPTS):
            shown = {name: value for name, value in options.items() if name not in ("once", "checkpoint")}
            self.log.append(f"RUN {run.__name__} of {self.world.name} {shown or ''}")
            before, excuses = self.served(), excuses_for(options)
            try:
                return run(self.world.pipeline(), settings=self.world.settings, **options)
            except Exception as error:
                self.log.append(f"  failed: {type(error).__name__}: {str(error)[:400]}")
                excuse = next((each for each in excuses if each.covers(error)), None)
                if excuse is None:
                    raise AssertionError(f"it failed without cause: {type(error).__name__}: {error}") from error
            self.log.append(f"  permitted, since {excuse.cause}")
            self.expect_no_harm(before)
            if excuse.advice is None:
                return None
            options |= excuse.advice() or {}
            if run is run_stream and options.get("prune"):
                options["rebuild"] = True
        raise AssertionError("the advice does not work")

    # The audit

    def _pass_a_moment(self):
        self.moments += 1
        if self.audit_at is not None and self.moments >= self.audit_at:
            self.audit()

    def audit(self):
        self.audit_at, before, is_right = None, self.served(), self.is_right()
        self.log.append(f"AUDIT of rows that are {'right' if is_right else 'wrong'}")
        excuses = [*self._excuses_about_keys(), *self._excuses_about_losses()]
        try:
            found = audit(self.world.pipeline(), settings=self.world.settings)
        except TwinsparkError as error:
            self.log.append(f"  failed: {type(error).__name__}: {str(error)[:400]}")
            assert any(each.covers(error) for each in excuses), f"the audit failed without cause: {error}"
        else:
            cannot_judge = self._excuses_about_losses() and not found.agrees
            assert found.agrees == is_right or cannot_judge, f"the audit is mistaken: {found}"
        assert self.served() == before, "the audit wrote"

    # When a run may fail

    def _begins_with_a_batch(self, options):
        return options.get("rebuild") or not self.has_baseline or self._is_overtaken()

    def _is_overtaken(self):
        """By retention, so that only history has some records."""
        return self.truth.shape.has_history and self.truth.has_lost_unread_records()

    def _excuses_about_keys(self):
        is_in_doubt = self.truth.may_need_key()
        return [Excuse("records cannot be paired for sure", TwinsparkError, "key=", self._add_key)] * is_in_doubt

    def _excuses_about_losses(self):
        truth, has_history = self.truth, self.truth.shape.has_history
        is_lost = any(not each.is_seen for each in truth.lost())
        is_gap = is_lost or truth.partitions_in_doubt() or truth.topic_begins_long_after_history()
        fill = self.team.fill_the_archive if has_history else None
        excuses = []
        if self.is_baseline_lost:
            excuses.append(Excuse("the baseline is lost", TwinsparkError, "partial", lambda: {"allow_partial": True}))
        if self.is_topic_new and not self.world.key and truth.shape.identity == "offsets":
            excuses.append(Excuse("the archive has the old topic's offsets", PipelineError, "key=", self._add_key))
        if self.are_segments_lost and (truth.purged or truth.lost()):
            excuses.append(Excuse("the segments are lost", PartialDataError, "state", self._restore if fill else None))
            excuses.append(Excuse("the segments are lost", IncompleteError, "segments"))
        if is_gap:
            excuses.append(Excuse("records may be in neither source", PartialDataError, advice=fill))
        return excuses

    def _excuses_of_a_batch(self):
        truth = self.truth.totals()
        is_mostly_stale = any(2 * len(rows.keys() - truth.keys()) > len(rows) for rows in self.served().values())
        pruning = [Excuse("most rows would go", PartialDataError, "prune", lambda: {"prune": True})] * is_mostly_stale
        has_deletions = any(each.was_in_history and not self.truth.is_archived(each) for each in self.truth.remaining())
        if self.is_key_new and has_deletions:
            pruning.append(Excuse("the new key finds less", PartialDataError, "on purpose", lambda: {"prune": True}))
        if self.truth.has_day_that_shrank():
            pruning.append(Excuse("a day has shrunk", PartialDataError, "--prune", lambda: {"prune": True}))
        return [*self._excuses_about_keys(), *pruning, *self._excuses_about_losses()]

    def _excuses_of_a_stream(self, options):
        excuses = self._excuses_of_a_batch()
        if (self.is_checkpoint_outdated or self.is_topic_new) and not options.get("rebuild"):
            excuses.append(Excuse("the checkpoint is outdated", CheckpointError, "rebuild", lambda: {"rebuild": True}))
        return excuses

    def _restore(self):
        self.team.fill_the_archive()
        return {"allow_partial": True, "prune": True}

    def _add_key(self):
        self.world.add_key()
        self.truth.has_key, self.has_baseline, self.is_key_new = True, False, True
        self.are_segments_lost = True
        self.is_checkpoint_outdated = self.world.checkpoint.exists()
