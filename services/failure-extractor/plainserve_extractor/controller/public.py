"""What the CLI may use to read logs and Events.

It stands apart, because the Kubernetes client takes longer to import than `why --log` takes in all.
"""

from plainserve_extractor.controller.evidence_reader import (
    EvidenceRequest,
    EvidenceResult,
    read_evidence,
)
from plainserve_extractor.controller.progress_reader import read_progress

__all__ = ["EvidenceRequest", "EvidenceResult", "read_evidence", "read_progress"]
