"""What is kept of a log that arrives in pieces gives the diagnosis that all of it would."""

import pytest

from plainserve_extractor.diagnosis.log_lines import LogTail
from plainserve_extractor.diagnosis.logs import diagnose

ERROR = b"torch.OutOfMemoryError: CUDA out of memory."
BAR = b"\rDownloading:  50%|#####     | 1/2 [00:01<00:01,  1.0s/it]" * 100_000


@pytest.mark.parametrize("piece", [4093, 256 * 1024])
@pytest.mark.parametrize(
    "parts",
    [
        (BAR, b"\n", ERROR, b"\n"),
        (BAR, ERROR, b"\r\n"),
        (ERROR, b"\n", BAR),
        (ERROR, b"\n", b"x" * 6_000_000),
        (b"INFO all is well\n" * 300_000, ERROR),
    ],
    ids=["after a bar", "on the bar's line", "before a bar", "before a long line", "many lines"],
)
def test_the_error_is_kept_in_little_memory(parts, piece):
    log, tail = b"".join(parts), LogTail()
    for at in range(0, len(log), piece):
        tail.add(log[at : at + piece])
    assert tail.received == len(log)
    assert len(bytes(tail)) <= 2 * 1024 * 1024
    assert diagnose(bytes(tail)).evidence == diagnose(log).evidence == ERROR.decode()
