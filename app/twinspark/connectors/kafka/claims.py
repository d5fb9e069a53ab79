"""Which pipelines write a topic. It has no comment, so each record carries its pipeline's claim in a header.

The format Claim header 1 is the digests of the sources, and then `;baseline` once the pipeline has left one.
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
    # Records name their pipeline, so a claim covers none that does not.
    return {
        pipeline: Claim(FOREVER, True, text.removesuffix(_HAS_BASELINE), text.endswith(_HAS_BASELINE))
        for _, _, pipeline, text in sorted(notes)
    }
