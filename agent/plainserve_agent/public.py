"""What the CLI may use of the agent: `fit` must weigh the very files that a pod would download."""

from plainserve_agent.download import selection
from plainserve_agent.download.hub import Hub
from plainserve_agent.download.source import Cause, DownloadError, Settings

__all__ = ["Cause", "DownloadError", "Hub", "Settings", "selection"]
