"""GigE Vision and USB3 Vision cameras, through harvesters and the camera maker's GenTL producer."""

import re
from contextlib import ExitStack
from typing import Any

import numpy as np

from pyrapool.core.cancellation import check_cancelled
from pyrapool.core.errors import DataError, first_line
from pyrapool.station.cameras.camera import POLL_SECONDS, Camera, Trigger
from pyrapool.station.judging import Frame

PIXEL_FORMAT = re.compile(r"(Mono|Bayer(?:RG|GR|GB|BG)|RGBa?|BGRa?)(8|10|12|14|16)(?:p|Packed)?")
BAYER_TILES = {"RG": "rggb", "GR": "grbg", "GB": "gbrg", "BG": "bggr"}


class GenICam(Camera):
    """Takes a frame on a software trigger, or on the line that the setting `trigger` names.

    A camera that has no triggers is started for each frame, and stopped again.
    """

    _opened = ExitStack()

    def open(self) -> None:
        from harvesters.core import Harvester

        self._opened = ExitStack()
        harvester = self._opened.enter_context(Harvester())
        # A producer searches its network for cameras, so only the one that the user has named is loaded.
        harvester.add_file(str(self.settings.producer), check_existence=True, check_validity=True)
        harvester.update()
        if self.place not in (serials := [each.serial_number for each in harvester.device_info_list]):
            raise DataError(f"no camera has this serial number. Found: {', '.join(serials) or 'none'}")
        self._device = self._opened.enter_context(harvester.create({"serial_number": self.place}))
        self._nodes = self._device.remote_device.node_map
        self._has_triggers = self._set_up()
        if self._has_triggers:
            self._device.start()

    def check(self) -> None:
        self._nodes.Width.get_value(False, True)  # It passes by the cache, and asks the camera.

    def take(self, trigger: Trigger) -> Frame:
        device, samples = self._device, None
        try:
            if self._has_triggers:
                for _ in range(device.num_buffers):  # An incomplete buffer gives `None`, as no buffer does.
                    if stale := device.try_fetch(timeout=POLL_SECONDS / 4):
                        stale.queue()
                if self.settings.trigger == "software":
                    self._nodes.TriggerSoftware.execute()
            else:
                device.start()
            while not (buffer := device.try_fetch(timeout=POLL_SECONDS)):
                check_cancelled()
            with buffer:
                image = buffer.payload.components[0]
                samples = to_samples(image.data, image.data_format, image.width, image.height)
            return self._frame(samples)
        finally:
            # Stopping drops a frame that is on its way, which the next part must not get.
            if samples is None or not self._has_triggers:
                device.stop()
                if self._has_triggers:
                    device.start()

    def close(self) -> None:
        self._opened.close()

    def _set_up(self) -> bool:
        """Sets the trigger and the user's features, and tells whether the camera has triggers."""
        source = "Software" if self.settings.trigger == "software" else self.settings.trigger
        features: dict[str, Any] = {"AcquisitionMode": "Continuous"}
        if has_triggers := hasattr(self._nodes, "TriggerMode") or source != "Software":
            features |= {"TriggerSelector": "FrameStart", "TriggerSource": source, "TriggerMode": "On"}
        for name, value in (features | self.settings.features).items():
            try:
                if (node := getattr(self._nodes, name)).value != value:  # One with no choice is read-only.
                    node.value = value
            except Exception as error:
                raise DataError(f"its feature {name} cannot be set to {value}: {first_line(error)}") from None
        return has_triggers


def to_samples(data: np.ndarray, pixel_format: str, width: int, height: int) -> np.ndarray:
    """Copies a buffer's unpacked values into grey or RGB samples that fill the range of 8 or 16 bits."""
    if not (found := PIXEL_FORMAT.fullmatch(pixel_format)):
        raise DataError(f"it sends {pixel_format}. Set PixelFormat under [features] to Mono, Bayer or RGB")
    layout, bits = found[1], int(found[2])
    channels = len(layout) if layout[:3] in ("RGB", "BGR") else 1
    samples = data.reshape(height, -1)[:, : width * channels] << (-bits % 8)  # Rows may be padded.
    if layout.startswith("Bayer"):
        from av import VideoFrame

        raw, rgb = ("8", "rgb24") if bits == 8 else ("16le", "rgb48le")
        return VideoFrame.from_ndarray(samples, f"bayer_{BAYER_TILES[layout[5:]]}{raw}").to_ndarray(
            format=rgb
        )
    if layout == "Mono":
        return samples
    return samples.reshape(height, width, channels).take([layout.index(each) for each in "RGB"], axis=2)
