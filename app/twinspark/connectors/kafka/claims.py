"""Which pipelines write a topic. It has no comment, so each record carries its pipeline's claim in a header.

The format Claim header 1 is the digests of the sources, then `;baseline` once the pipeline has left one, and then
`@` and the time at which its history began.
"""

from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.served import PIPELINE_HEADER, header
from twinspark.model.claims import Claim
from twinspark.model.coverage import FOREVER

CLAIM_HEADER = "twinspark-claim"
_HAS_BASELINE = ";baseline"
_NEWEST_OFFSETS = 100  # of each partition


def claim_headers(pipeline: str, claim: Claim) -> dict[str, str]:
    text = claim.sources + (_HAS_BASELINE if claim.has_baseline else "")
    text += "" if claim.history_from is None else f"@{claim.history_from}"
    return {PIPELINE_HEADER: pipeline} | ({CLAIM_HEADER: text} if text else {})


def newest_claims(kafka: Kafka, topic: str) -> dict[str, Claim]:
    """Of each pipeline among the newest records, the claim on its last one."""
    offsets = kafka.offsets(topic)
    start = {partition: max(offsets.first[partition], end - _NEWEST_OFFSETS) for partition, end in offsets.end.items()}
    notes = [
        (record.timestamp()[1], record.offset() or 0, pipeline, header(record, CLAIM_HEADER) or "")
        for record in kafka.consume(topic, start, offsets.end)
        if (pipeline := header(record, PIPELINE_HEADER))
    ]
    return {pipeline: _claim_in(text) for _, _, pipeline, text in sorted(notes)}


def _claim_in(header_text: str) -> Claim:
    """Records name their pipeline, so a claim covers none that does not."""
    text, _, began = header_text.partition("@")
    has_baseline = text.endswith(_HAS_BASELINE)
    return Claim(FOREVER, True, text.removesuffix(_HAS_BASELINE), has_baseline, int(began) if began else None)
