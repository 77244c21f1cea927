"""What the operator chooses for generated pods: their images, and their address family."""

from dataclasses import dataclass
from typing import Self

KTHENA_DOWNLOADER = "ghcr.io/volcano-sh/downloader:v1.0.0"


@dataclass(frozen=True)
class Images:
    """The booster's flags for pods."""

    downloader: str = KTHENA_DOWNLOADER
    """It takes the arguments of Kthena's downloader."""
    runtime: str = ""
    """Without one, there is no sidecar."""
    helper: str = ""
    """Our own image, for plainserve-download and plainserve-wait-for-peers."""
    helper_pull_secret: str = ""
    insists_on_downloader: bool = False
    """The operator named `downloader`. Only this can tell, if they named the default."""
    ipv6: bool = False
    """Pods have IPv6 as their first address, which probes and Services use."""

    @classmethod
    def from_flags(
        cls, downloader: str, runtime: str, helper: str, pull_secret: str, *, ipv6: bool = False
    ) -> Self:
        named = bool(downloader)
        return cls(downloader or KTHENA_DOWNLOADER, runtime, helper, pull_secret, named, ipv6)

    @property
    def chosen_downloader(self) -> str:
        """The downloader that the operator named, which wins over the helper. Else empty."""
        chosen = self.insists_on_downloader or self.downloader != KTHENA_DOWNLOADER
        return self.downloader if chosen else ""
