"""The cameras. Each has the methods of `camera.Camera`."""

from pyrapool.core.extras import require_extra
from pyrapool.station.cameras.camera import Camera
from pyrapool.station.cameras.files import Folder, Replay
from pyrapool.station.cameras.genicam import GenICam
from pyrapool.station.cameras.stream import Stream
from pyrapool.station.settings import Settings


def make_camera(settings: Settings) -> Camera:
    """Returns the camera that the settings name, not yet open."""
    kind = settings.camera.partition(":")[0]
    if kind in ("folder", "replay"):
        return Folder(settings) if kind == "folder" else Replay(settings)
    if kind == "genicam":
        require_extra("genicam", "harvesters", "av")
        return GenICam(settings)
    require_extra("video", "av")
    return Stream(settings)
