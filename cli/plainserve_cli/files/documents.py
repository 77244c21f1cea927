"""Parses a file's text, which may be JSON or YAML, into its documents."""

import gc

from plainserve_cli.files import from_json, from_yaml
from plainserve_cli.files.nodes import Node


def parse(text: str) -> list[Node]:
    """The documents that are not empty. Raises UnreadableError."""
    # Nodes have no cycles, and the search for some would take half of the time.
    gc.disable()
    try:
        documents = from_json.parse(text)
    except ValueError:
        # YAML may begin with a brace too.
        documents = from_yaml.parse(text)
    finally:
        gc.freeze()  # or each later search would go through the nodes
        gc.enable()
    return [document for document in documents if document.value is not None]
