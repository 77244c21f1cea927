"""How the booster tells serving which helper image a new pod of a stored template is to run.

It is an annotation of the ModelServing, and so no part of any revision.
"""

from plainserve.api.meta import Record


class HelperImage(Record, frozen=True):
    """The value of the annotation, as JSON."""

    image: str
    replaces: tuple[tuple[str, str], ...]
    """The init containers that run a former helper image, each as its name and that image."""
    pull_secret: str = ""
