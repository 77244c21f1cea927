"""How a download fails."""

from enum import StrEnum


class Cause(StrEnum):
    """The label in a failure's last line. The extractor has a fix for each."""

    GATED = "GatedModel"
    NOT_FOUND = "ModelNotFound"
    ACCESS_DENIED = "SourceAccessDenied"
    RATE_LIMITED = "HubRateLimited"
    UNREACHABLE = "HubUnreachable"
    UNTRUSTED = "CertificateNotTrusted"
    CREDENTIALS = "StorageCredentialsInvalid"
    STORAGE = "StorageSyncFailed"
    FILES_MISSING = "ModelFilesMissing"
    AMBIGUOUS = "ModelFileAmbiguous"
    CORRUPT = "CorruptWeights"
    CACHE_CONFLICT = "CacheConflict"
    CACHE_LOCKED = "CacheLocked"
    COMMIT_GONE = "PinnedCommitGone"
    DISK_FULL = "DiskFull"
    NOT_WRITABLE = "PathNotWritable"
    OTHER = "ModelNotDownloaded"


class DownloadError(Exception):
    """A failure that another try would not cure."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class TransientError(DownloadError):
    """A failure that is worth another try, after at least `retry_after` seconds."""

    def __init__(self, cause: Cause, message: str, retry_after: float = 0) -> None:
        super().__init__(cause, message)
        self.retry_after = retry_after
