"""What the CLI may use to read logs and Events.

It stands apart, because the Kubernetes client takes longer to import than `why --log` takes in all.
"""

from plainserve_extractor.controller.readers import (
    EvidenceRequest,
    EvidenceResult,
    read_evidence,
    read_progress,
)

__all__ = ["EvidenceRequest", "EvidenceResult", "read_evidence", "read_progress"]
