"""What the command line asks for, and the source that it names."""

from dataclasses import dataclass, replace
from pathlib import Path

from plainserve_agent.download.selection import Wanted
from plainserve_agent.download.source import Settings, Source

SCHEMES = ("hf", "s3", "obs", "gs")


@dataclass(frozen=True)
class Request:
    """The flags of plainserve-download."""

    scheme: str
    location: str
    directory: Path
    wanted: Wanted
    workers: int
    retry_seconds: float
    settings: Settings
    commit: str
    """The one that the pod is pinned to, if any."""
    link_directory: Path | None
    """With one, the engine reads links there, so `directory` can hold several commits."""
    reuse: Path | None
    """Another folder that may have some of the files."""
    shared: bool
    """Other namespaces may have filled the folder."""
    termination_log: Path | None
    scripts_directory: Path | None
    trial: str
    """In the pod that tries an edit, fetch or check."""

    @property
    def uri(self) -> str:
        return f"{self.scheme}://{self.location}"

    @property
    def revision(self) -> str:
        return (self.settings.get("HF_REVISION") or "main") if self.scheme == "hf" else ""

    def open_source(self, timeout: float) -> Source:
        settings = replace(self.settings, timeout=min(timeout, self.settings.timeout))
        # Imported here, since a pod needs only one of the two libraries and its start waits for us.
        if self.scheme == "hf":
            from plainserve_agent.download.hub import Hub

            return Hub(self.location, self.revision, settings)
        from plainserve_agent.download.bucket import Bucket

        return Bucket(self.scheme, self.location, self.wanted.globs, settings)
