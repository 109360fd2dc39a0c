"""The station's cycle: trigger, frame, recipe, verdict, record. It knows nothing of protocols.

All state belongs to one asyncio loop, which never waits for the camera or the model: they work on threads.
So the deadline holds whatever they do, and `Cycle._answer`, which runs once a part, is the only way out.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from io import BytesIO
from math import ceil
from typing import Any, NamedTuple, TypeVar

from pyrapool.core.cancellation import Cancellation, Cancelled
from pyrapool.core.errors import OutputError, first_line
from pyrapool.core.reasons import REASONS, VERDICTS
from pyrapool.core.run import POLL_SECONDS, Run
from pyrapool.core.source import Decoded, Planes
from pyrapool.deploy.live_model import Loaded
from pyrapool.inference.drawing import draw_findings
from pyrapool.inference.findings import Finding
from pyrapool.station.cameras.camera import Camera, Trigger
from pyrapool.station.judging import Conditions, Fault, Frame, History, Judged, judge
from pyrapool.station.recipes import Recipes
from pyrapool.station.records import Records, image_name, part_id
from pyrapool.station.settings import Settings
from pyrapool.station.worker import Worker

# The seconds between two heartbeats, and between two checks of the camera, the disk and the model files.
BEAT_SECONDS, CHECK_SECONDS = 0.25, 0.5
# The cycle hangs if the camera or the model is still at work this many seconds after the deadline.
HANG_SECONDS = 2.0
# At most this many images wait to be written. Further ones are not kept.
BACKLOG = 8
PICTURE_SIDE = 1024
# What changes in a part's line when its verdict is taken back, so that no key still calls it good.
WITHDRAWN = {"verdict": "review", "review": True, "label": None}

Result = TypeVar("Result")


class Answer(NamedTuple):
    """What the controller reads: a part's number, its verdict (0 for none, then 1 to 3) and its reason."""

    number: int = 0
    verdict: int = 0
    reason: int = 0


@dataclass(eq=False)
class Part:
    """One part, from its trigger on. `line` is its record, once it is answered."""

    number: int
    recipe: int
    trigger: Trigger
    loaded: Loaded | None
    work: Cancellation = field(default_factory=Cancellation)
    frame: Frame | None = None
    findings: tuple[Finding, ...] = ()
    line: dict[str, Any] = field(default_factory=dict)

    def picture(self) -> bytes | None:
        """Returns a JPEG file of its frame with the findings, if it has a frame."""
        if not self.frame or not isinstance(self.frame.image, Decoded):
            return None
        shades = self.loaded.model.intensity.shades if self.loaded else (0.0, 1.0)
        image = draw_findings(self.frame.image.pixels, shades, self.findings, PICTURE_SIDE * 3 // 4)
        image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        image.save(content := BytesIO(), "JPEG", quality=85)
        return content.getvalue()


class Cycle:
    """Answers each trigger once, within the deadline. Use it on the loop on which `keep_up` runs.

    Attributes:
        answer: the latest. A link shows its three numbers together.
        heartbeat: counts up, in 16 bits, unless the cycle hangs.
        triggers: how many have come.
        on_answer: each is called with a part as soon as `answer` is that part's.
        on_change: each is called when `answer`, `heartbeat` or `ready` may have changed.
        conditions: the troubles of the camera, the records and the links.
        writer: the thread that writes images.
    """

    def __init__(
        self, settings: Settings, camera: Camera, recipes: Recipes, records: Records, run: Run
    ) -> None:
        self.settings, self.camera, self.recipes, self.records = settings, camera, recipes, records
        self.answer, self.heartbeat = Answer(), 0
        self.on_answer: list[Callable[[Part], None]] = []
        self.on_change: list[Callable[[], None]] = []
        self.conditions, self.history = Conditions(run.progress), History(run.progress)
        self._taker, self._judge, self.writer = Worker(), Worker(), Worker()
        self._run, self._is_open = replace(run, each=run.threads), False
        self._part: Part | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._numbers: dict[str, int] = {}
        self.triggers, self._passes, self._collected = 0, 0, dict[int, int]()

    @property
    def hangs(self) -> bool:
        """Whether the camera or the model does not come back from a part."""
        seconds = max(self._taker.busy_seconds * self._is_open, self._judge.busy_seconds)
        return seconds > self.settings.deadline + HANG_SECONDS

    @property
    def ready(self) -> bool:
        """Whether a trigger would be judged now."""
        return self._part is None and self._obstacle() is None

    def new_part(self, number: int, recipe: int) -> Part:
        """Returns a part whose trigger comes now, with the recipe's model as it is at this moment."""
        loaded = self.recipes.current(recipe)
        planes = loaded.model.view.planes if loaded else Planes()
        return Part(number, recipe, Trigger(self.triggers, time.monotonic(), planes), loaded)

    def write(self, link: str, number: int, recipe: int) -> None:
        """Takes the part's number that a controller has written. A new one other than 0 is a trigger."""
        is_new, self._numbers[link] = number not in (0, self._numbers.get(link)), number
        if not is_new:
            return
        part, earlier = self.new_part(number, recipe), self._part
        self.triggers += 1
        fault = self._obstacle()
        if earlier:
            overrun = Fault("overrun", "The next trigger came before this part's verdict.")
            self._answer(earlier, overrun)
            fault = overrun if earlier.number == number else fault  # No pass may follow that review.
        if fault:
            return self._answer(part, fault)
        self._part = part
        if self.answer.number == number:
            self.answer = Answer()  # It is that of an earlier part with the same number.
        self.start(self._inspect(part))
        self._changed()

    async def keep_up(self) -> None:
        """Beats the heart, reconnects the camera and checks the disk and the models, until the run ends."""

        async def repeat(step: Callable[[], Awaitable[None]], seconds: float) -> None:
            while True:
                with suppress(Cancelled):
                    await step()
                await asyncio.sleep(seconds)

        async def beat() -> None:
            self.conditions.set("cycle", "The camera or the model hangs." if self.hangs else None)
            self.heartbeat = (self.heartbeat + (not self.hangs)) % 2**16
            self._changed()

        tasks = [
            asyncio.create_task(repeat(beat, BEAT_SECONDS)),
            asyncio.create_task(repeat(self.check_camera, CHECK_SECONDS)),
            asyncio.create_task(repeat(self.check_records, CHECK_SECONDS)),
            asyncio.create_task(repeat(lambda: asyncio.to_thread(self.recipes.refresh), 2 * CHECK_SECONDS)),
        ]
        try:
            while not self._run.cancellation.is_set:
                await asyncio.sleep(POLL_SECONDS)
                for ended in [each for each in (*tasks, *self._tasks) if each.done()]:
                    self._tasks.discard(ended)
                    ended.result()
        finally:
            for task in tasks:
                task.cancel()

    async def check_camera(self) -> None:
        """Opens the camera if it is not open, and else asks whether it is still there."""
        try:
            await self._taker.run(lambda: self._use_camera(self.camera.check), self._run.cancellation)
            self.conditions.set("camera", None)
        except Fault as fault:
            self.conditions.set("camera", str(fault))

    async def take(self, part: Part) -> Frame:
        """Waits for a part's frame. Raises `Fault` if the camera is lost, which is then opened again."""
        return await self._taker.run(
            lambda: self._use_camera(lambda: self.camera.take(part.trigger)), part.work
        )

    async def check_records(self) -> None:
        """Finds out whether records can be written."""
        if await self._write(self.records.check):
            self.conditions.set("records", None)

    async def close(self) -> None:
        """Answers the part in hand, and waits a moment for its images and for the camera to close."""
        if self._part:
            self._answer(self._part, Fault("late", "The station was stopped."))
        await asyncio.wait([*self._tasks, self._taker.run(self.camera.close)], timeout=HANG_SECONDS)
        for worker in (self._taker, self._judge, self.writer):
            worker.stop()

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        """Runs a coroutine beside the cycle. If it fails, so does `keep_up`: the station must not limp on."""
        self._tasks.add(asyncio.create_task(work))

    def _obstacle(self) -> Fault | None:
        troubles = self.conditions.current
        if self.hangs:
            return Fault("late", "The camera or the model hangs.")
        if not self._is_open:
            return Fault("no-image", troubles.get("camera", "The camera is lost."))
        return Fault("no-record", troubles["records"]) if "records" in troubles else None

    async def _inspect(self, part: Part) -> None:
        end, result = part.trigger.at + self.settings.deadline, None
        try:
            async with asyncio.timeout(end - time.monotonic()):
                part.frame = frame = await self.take(part)
                if self.settings.recipes and part.recipe not in self.settings.recipes:
                    raise Fault("no-recipe", f"The station file has no recipe {part.recipe}.")
                result = await self._judge.run(lambda: judge(frame, part.loaded, self._run), part.work)
        except Fault as fault:
            return self._answer(part, fault)
        except (TimeoutError, Cancelled):
            pass
        if result is None or time.monotonic() > end:
            missing = "verdict" if part.frame else "image"
            return self._answer(part, Fault("late", f"No {missing} came in {self.settings.deadline:g} s."))
        self._answer(part, result)

    def _use_camera(self, use: Callable[[], Result]) -> Result:
        """Runs on the camera's thread, which alone opens and closes it."""
        try:
            if not self._is_open:
                self.camera.open()
                self._is_open = True
            return use()
        except Cancelled:
            raise
        except Exception as error:  # Each camera's library has errors of its own.
            self._is_open = False
            with suppress(Exception):
                self.camera.close()
            cause = getattr(error, "strerror", None) or first_line(error)
            raise Fault("no-image", f"{self.camera.name}: {cause}.") from None

    def _answer(self, part: Part, outcome: Judged | Fault) -> None:
        """Records a part's verdict and then publishes it, unless the part has one already."""
        if part.line:
            return
        part.work.set()
        name, image_id = (part.frame.name, part.frame.image_id) if part.frame else (self.camera.name, None)
        judged = Judged(name, part.loaded, outcome, image_id) if isinstance(outcome, Fault) else outcome
        whose = {"id": part_id(part.number, datetime.now(UTC)), "part": part.number, "recipe": part.recipe}
        line: dict[str, Any] = whose | self.history.line(judged, recipe=part.recipe)
        line["seconds"] = round(time.monotonic() - part.trigger.at, 4)
        line["image"] = self._image_name(part, line)
        try:
            self.records.append(line)
            if line["verdict"] != "review" and time.monotonic() > part.trigger.at + self.settings.deadline:
                line |= WITHDRAWN | {"reason": "late", "error": "The record took too long."}
                self.records.append(line)
        except OutputError as error:
            self.conditions.set("records", str(error))
            line |= WITHDRAWN | {"reason": "no-record", "error": str(error), "image": None}
        part.line, self._part = line, None
        part.findings = () if line["error"] else getattr(judged.result, "findings", None) or ()
        self.answer = Answer(part.number, VERDICTS.index(line["verdict"]) + 1, REASONS.index(line["reason"]))
        for listener in self.on_answer:
            listener(part)
        self._changed()
        if line["image"] and (frame := part.frame):
            self.start(self._write(lambda: self.records.add_image(line["image"], frame, part.picture())))

    def _image_name(self, part: Part, line: dict[str, Any]) -> str | None:
        """Returns where the part's image is to be kept, if it is."""
        if not part.frame or part.frame.original is None or self.writer.waiting >= BACKLOG:
            return None
        name = image_name(line["id"], part.frame)
        if line["reason"] == "no-model":
            if part.recipe not in self._collected:
                self._collected[part.recipe] = self.records.count_collected(part.recipe)
            self._collected[part.recipe] += 1
            folder = f"collected/{part.recipe}"
            if self._collected[part.recipe] == self.settings.collect:
                self._run.progress.inform(
                    f"Enough images are collected. Train on {self.records.folder / folder}."
                )
            if self._collected[part.recipe] <= self.settings.collect:
                return f"{folder}/good/{name}"
        if line["verdict"] == "pass":
            self._passes, share = self._passes + 1, self.settings.keep_passes
            if ceil(self._passes * share) == ceil((self._passes - 1) * share):
                return None
        return f"images/{name[:10]}/{name}"

    async def _write(self, write: Callable[[], None]) -> bool:
        try:
            await self.writer.run(write)
        except Exception as error:
            self.conditions.set("records", str(error))
            return False
        return True

    def _changed(self) -> None:
        for listener in self.on_change:
            listener()
