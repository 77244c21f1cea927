"""Converts manifests with no cluster, through the code that the services run."""

import re
from pathlib import Path

from plainserve.api.meta import Object, ObjectMeta
from plainserve.validation.violation import InvalidSpecError
from plainserve_booster.conversion.children import children_of
from plainserve_booster.conversion.model import Images
from plainserve_booster.conversion.validation import read_model
from plainserve_cli.files import documents
from plainserve_serving.spec import read_spec

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NO_SIDECAR = Images()
WITH_SIDECAR = Images(runtime="localhost/runtime:1")
WITH_HELPER = Images(helper="localhost/plainserve:1")


def models_in(file):
    found = (document.value for document in documents.parse(file.read_text()))
    return [manifest for manifest in found if manifest["kind"] in ("ModelBooster", "ModelServing")]


def owner_of(manifest):
    return Object(ObjectMeta(manifest["metadata"]["name"], "ns", "uid-1"))


def convert(manifest, images=NO_SIDECAR):
    owner = owner_of(manifest)
    model = read_model(owner, manifest["spec"], images)
    return children_of(owner, model, images, "default-scheduler")


def violations(manifest, images=NO_SIDECAR):
    """What the booster or serving finds before it asks the API server."""
    try:
        if manifest["kind"] == "ModelBooster":
            convert(manifest, images)
        else:
            read_spec(manifest["metadata"]["name"], manifest["spec"])
    except InvalidSpecError as error:
        return error.violations
    return []


def roles(manifest, images=NO_SIDECAR):
    return convert(manifest, images).serving["spec"]["template"]["roles"]


def command_line(container, variables, *, whole=False):
    """What the kubelet would run: it expands $(NAME) where it knows the name, and $$.

    Unless `whole`, the script `start` is left out, which only becomes the rest of the line.
    """

    def expand(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    written = [*container.get("command", ()), *container.get("args", ())]
    line = [re.sub(r"\$\$|\$\(([^)]*)\)", expand, argument) for argument in written]
    return line[4:] if line[3:4] == ["start"] and not whole else line
