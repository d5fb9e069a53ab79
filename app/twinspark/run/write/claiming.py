"""A table has one pipeline, unless all of them share it. A run claims its tables before it writes."""

import random
import time

from twinspark.config.notices import warn
from twinspark.errors import PipelineError, ServerError
from twinspark.model.claims import Claims
from twinspark.model.ownership import Claimant
from twinspark.model.sink import NO_PIPELINE, Writer

_ATTEMPTS = 6


def refuse_other_owners(writer: Writer, claimant: Claimant, claims: Claims) -> None:
    if claimant.adopts:
        return
    if differing := claimant.differing_sources(claims):
        raise PipelineError(
            f'{writer.name} is written by a pipeline that is also named "{claimant.name}", but reads another '
            f"{' and '.join(differing)}. Nothing was written.\n"
            "Give this run a name and sinks of its own. If the source has moved, and this is the same pipeline, run: "
            "batch --adopt"
        )
    if rivals := claimant.rivals(claims):
        owners = " and ".join("twinspark.write or sql --to" if name == NO_PIPELINE else f'"{name}"' for name in rivals)
        unshared = [name for name in rivals if not claims[name].shared]
        sharing = "give it shared=True in both, and run the other one first" if unshared else "give it shared=True"
        advice = f"Write to another table. If they write different keys, {sharing}."
        if claimant.name != NO_PIPELINE:
            advice += " To take the table over, and remove the other's rows, run: batch --adopt"
        raise PipelineError(f"{writer.name} is written by {owners}. Nothing was written.\n{advice}")


def claim(writer: Writer, claimant: Claimant) -> None:
    """`writer.writers` has just been read. A server with no lock may lose a change, so each is read back."""

    def with_ours(claims: Claims) -> Claims:
        refuse_other_owners(writer, claimant, claims)
        return claimant.added_to(claims)

    attempts = 0
    while with_ours(writer.writers) != writer.writers:
        if attempts == _ATTEMPTS:
            raise ServerError(f"{writer.name} does not keep the note of which pipeline writes it.\nRun again.")
        time.sleep(random.uniform(0, 0.2 * attempts))
        attempts += 1
        if not writer.change_claims(with_ours):
            _go_on_unclaimed(writer, claimant)
            return
        writer.writers = writer.read_claims()


def _go_on_unclaimed(writer: Writer, claimant: Claimant) -> None:
    """Not where the list would go on giving this pipeline's rows to another, which could then remove them."""
    cause = f"cannot note in {writer.name} which pipeline writes it, as this user may not alter the table"
    claims = writer.writers
    is_anothers = bool(claims) and (claimant.name not in claims or bool(claimant.differing_sources(claims)))
    if is_anothers or (claimant.adopts and len(claims) > 1):
        raise ServerError(f"{cause}. Nothing was written.\nRun it once as a user who may.")
    warn("writer-not-noted", f"{cause}.")
