"""The training loop: epochs under validation, then a few more with the held-out images included."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from math import ceil, inf, isfinite

import numpy as np

from pyrapool.core.errors import TrainingError
from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.methods.checkpoint import Checkpoint, Tensors
from pyrapool.methods.mspyrpool.augmentation import describe_augmentation, draw_augmentations
from pyrapool.methods.mspyrpool.batching import steps
from pyrapool.methods.mspyrpool.learner import Learner
from pyrapool.methods.mspyrpool.objective import Objective
from pyrapool.methods.mspyrpool.optimisers import build_optimisers, learning_rate
from pyrapool.methods.mspyrpool.passes import Passes
from pyrapool.methods.mspyrpool.settings import NetworkSettings

# Without `epochs`, training reads about this many pixels, within these bounds on the epochs.
PIXEL_BUDGET = 4e8
EPOCH_RANGE = (12, 60)
# Fewer images than this get smaller batches, and so enough steps.
SMALL_DATA = 1000
# On labels that say nothing, as in a permutation test, early stopping rightly keeps a network that guesses,
# and its estimate says so. With validation, only a loss this many times a guess's is an error.
EARLY_STOPPING_SLACK = 1.1


@dataclass
class History:
    """How far training has come.

    Attributes:
        losses, validation: the mean loss in each epoch, on the training and on the held-out images.
        validated: the number of epochs in the first phase, once that is over.
    """

    losses: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    validated: int | None = None


@dataclass
class Training:
    """Trains `learner` in place. Every draw depends on the epoch's number alone, so resuming is exact."""

    learner: Learner
    passes: Passes
    targets: Targets
    settings: NetworkSettings
    run: Run
    checkpoint: Checkpoint

    def __post_init__(self) -> None:
        self.optimisers = build_optimisers(self.learner.network, self.settings)
        self.batch = self.settings.batch or (8 if len(self.targets.signs) < SMALL_DATA else 16)
        self.history = History()
        self.best: Tensors = {}
        self.held_out: Tensors = {}

    def fit(self, rows: np.ndarray, held_rows: np.ndarray) -> np.ndarray | None:
        """Trains on `rows`, validates on `held_rows`, and finishes on both.

        Returns:
            held_rows x classes logits, from the best epoch before they were learned from; or `None`.

        Raises:
            TrainingError: if the loss diverges, or ends no better than chance.
        """
        self._resume()
        if self.history.validated is None:
            self._train_and_validate(rows, held_rows)
        if len(held_rows):
            self._finish(np.union1d(rows, held_rows))
        if not all(parameter.isfinite().all() for parameter in self.learner.parameters()):
            raise self._diverged()
        self._require_better_than_chance(rows)
        return self.held_out["logits"].numpy() if len(held_rows) else None

    def describe(self) -> dict[str, float | str]:
        """Says what the automatic settings came to, and how far the training loss had fallen."""
        facts: dict[str, float | str] = {"epochs": len(self.history.losses), "batch": self.batch}
        facts["training_loss"] = float(f"{self.history.losses[-1]:.2g}")
        if self.history.validation:
            facts["best_validated_epoch"] = int(np.argmin(self.history.validation)) + 1
        return facts | {"augmentation": describe_augmentation(self.settings)}

    def _train_and_validate(self, rows: np.ndarray, held_rows: np.ndarray) -> None:
        objective, history = self._objective(rows, repeat=True), self.history
        epochs = self.settings.epochs or self._automatic_epochs(objective)
        patience = self.settings.patience or ceil(epochs / 2)
        title = f"Training (augmentation: {describe_augmentation(self.settings)})"
        with self.run.progress.task(title, epochs) as advance:
            for _ in history.losses:
                advance()
            while history.validated is None:
                errors = self._epoch(objective, len(history.losses), epochs, finishing=False)
                stale = self._validate(held_rows) if len(held_rows) else 0
                fitted = self.settings.stop_when_fitted and errors == 0
                if fitted or stale >= patience or len(history.losses) == epochs:
                    history.validated = len(history.losses)
                    if self.best:
                        self.learner.load_state_dict(self.best)
                        self.optimisers = build_optimisers(self.learner.network, self.settings)
                        self.best = {}
                self._end_epoch(advance)

    def _finish(self, rows: np.ndarray) -> None:
        objective, before = self._objective(rows, repeat=True), self.history.validated or 0
        epochs, done = ceil(self.settings.finishing * before), len(self.history.losses) - before
        if done < epochs:
            with self.run.progress.task("Finishing with the held-out images", epochs - done) as advance:
                for epoch in range(done, epochs):
                    self._epoch(objective, epoch, epochs, finishing=True)
                    self._end_epoch(advance)

    def _epoch(self, objective: Objective, epoch: int, epochs: int, finishing: bool) -> int:
        """Runs the `epoch`-th of a phase's `epochs`, and counts the images that it got wrong."""
        settings, number = self.settings, len(self.history.losses)
        random, description = self.run.random("network epoch", number), self.learner.network.description
        augmentations = draw_augmentations(
            objective.shown, self.passes.views.sizes, settings, description, random
        )
        plan = steps(augmentations, self.batch, self.passes.device.type, random)
        loss, errors = 0.0, 0
        for i, step in enumerate(plan):
            result = self.passes.set_gradients(self.learner, objective, step, self.batch)
            if not isfinite(result.loss):
                raise self._diverged()
            loss, errors = loss + result.loss, errors + result.errors
            rate = learning_rate(
                settings, self.batch, number, (epoch + (i + 0.5) / len(plan)) / epochs, finishing
            )
            for optimiser in self.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = rate * group["share"]
                optimiser.step()
        self.history.losses.append(loss / len(augmentations))
        return errors

    def _validate(self, rows: np.ndarray) -> int:
        """Keeps the weights if they are the best yet, and counts the epochs since the best."""
        logits = self.passes.score(self.learner, rows)
        loss = self._objective(rows, repeat=False).loss(logits, rows.tolist()).item() / len(rows)
        if not isfinite(loss):
            raise self._diverged()
        losses = self.history.validation
        if loss < min(losses, default=inf):
            self.best = {name: tensor.clone() for name, tensor in self.learner.state_dict().items()}
            self.held_out = {"logits": logits}
        losses.append(loss)
        return len(losses) - 1 - losses.index(min(losses))

    def _objective(self, rows: np.ndarray, repeat: bool) -> Objective:
        return Objective(self.targets, rows, self.settings.balance, self.settings.smoothing, repeat)

    def _automatic_epochs(self, objective: Objective) -> int:
        pixels = np.prod(self.passes.views.sizes, axis=1)[objective.shown].sum()
        return int(np.clip(PIXEL_BUDGET // pixels, *EPOCH_RANGE))

    def _require_better_than_chance(self, rows: np.ndarray) -> None:
        """Refuses a network whose loss on its own training images is no lower than a guess's."""
        objective = self._objective(rows, repeat=True)
        shown = objective.shown.tolist()
        chance = objective.chance(shown) / len(shown)
        # The last epoch's mean lags behind the weights. Where it is too high, they are scored themselves.
        if self.history.losses[-1] < chance:
            return
        loss = objective.loss(self.passes.score(self.learner, objective.shown), shown).item() / len(shown)
        message = (
            f"Training ended no better than chance: the loss is {loss:.3g}, and guessing gives {chance:.3g}. "
            f"Lower the setting 'learning_rate' ({self.settings.learning_rate:g}) or 'feature_rate' "
            f"({self.settings.feature_rate:g}). If that does not help, check that the images differ by class."
        )
        if loss >= chance * (EARLY_STOPPING_SLACK if self.history.validation else 1):
            raise TrainingError(message)
        if loss >= chance:
            self.run.progress.notice(message)

    def _diverged(self) -> TrainingError:
        return TrainingError(
            "Training diverged: the loss is no longer a finite number. "
            f"Lower the setting 'learning_rate', which is {self.settings.learning_rate:g}."
        )

    def _end_epoch(self, advance: Callable[[], None]) -> None:
        groups = {"weights": self.learner.state_dict(), "best": self.best, "held_out": self.held_out}
        for number, optimiser in enumerate(self.optimisers):
            for parameter, state in optimiser.state_dict()["state"].items():
                groups[f"optimiser{number}:{parameter}"] = state
        self.checkpoint.write(asdict(self.history), groups)
        curves = {"loss": self.history.losses, "validation": self.history.validation}
        self.run.progress.curves({name: list(curve) for name, curve in curves.items() if curve})
        advance()

    def _resume(self) -> None:
        if (saved := self.checkpoint.read()) is None:
            return
        facts, groups = saved
        self.history = History(**facts)
        self.learner.load_state_dict(groups["weights"])
        self.best, self.held_out = groups.get("best", {}), groups.get("held_out", {})
        for number, optimiser in enumerate(self.optimisers):
            own = f"optimiser{number}:"
            state = {int(name.removeprefix(own)): groups[name] for name in groups if name.startswith(own)}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        self.run.progress.notice(f"Resuming from the checkpoint after epoch {len(self.history.losses)}.")
