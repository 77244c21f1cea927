"""What a model's engine sees of the volume that holds its weights."""

from plainserve.api.meta import Json
from plainserve_booster.conversion import containers
from plainserve_booster.conversion.model import Images, Model
from plainserve_booster.engines.engine import Worker


def volumes(model: Model, worker: Worker, images: Images) -> list[Json]:
    source = model.storage.source
    return [{"name": containers.weights_volume_name(model), **source}] if source else []


def engine_mounts(model: Model, worker: Worker, images: Images) -> list[Json]:
    return containers.weights_mounts(model)
