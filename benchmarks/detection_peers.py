"""What a user would train instead of the detector, on its splits and in its processor time.

    python -m benchmarks.detection_peers boxes masks

Each peer trains for as many processor seconds as `benchmarks.detection` has stored for the task. None of that
time goes into validation, and the U-Net's threshold is the best on the test rows. Both favour the peers.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.coco_reference import coco_precisions
from benchmarks.detection import BOX_TASKS, MASK_TASKS, percent, read
from benchmarks.harness import Row, Store, print_table, run_parts
from benchmarks.peers import standardised
from benchmarks.probes import of_source
from benchmarks.store import mark
from pyrapool import Sample
from pyrapool.core.detection import Detection, GroundTruth, boxes_of
from pyrapool.data import load_sample, upright_size
from pyrapool.data.objects import ground_truth

# DETR reads an image at this many pixels in all, and the U-Net learns from crops of this side.
DETR_PIXELS, CROP = 352**2, 128
FLIPS = [(), (-1,), (-2,), (-2, -1)]
# From timm's names for the weights of a ResNet to those of `transformers`. timm itself needs torchvision.
RESNET_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def load_resnet(network: nn.Module, checkpoint: str, prefix: str = "") -> None:
    """Fills every weight of a ResNet from those of a checkpoint whose names start with `prefix`."""
    weights = {}
    for name, values in load_file(hf_hub_download(checkpoint, "model.safetensors")).items():
        renamed = name.removeprefix(prefix)
        for pattern, replacement in RESNET_NAMES.items():
            renamed = re.sub(pattern, replacement, renamed)
        weights[renamed] = values
    network.load_state_dict({name: weights[name] for name in network.state_dict()})


def pixels_of(sample: Sample) -> Tensor:
    image = torch.from_numpy(np.atleast_3d(load_sample(sample)[0]).copy()).permute(2, 0, 1)
    return standardised(255 * image.expand(3, -1, -1))


def truths_of(samples: Sequence[Sample], classes: Sequence[str]) -> list[GroundTruth]:
    return [ground_truth(sample, classes, upright_size(sample.source)) for sample in samples]


def optimise(
    weights: Iterable[Tensor], loss: Callable[[], Tensor], rate: float, until: float, max_gradient: float
) -> int:
    """Runs AdamW until the processor's clock reads `until`, with a linear decay. Returns the steps."""
    weights, started, steps = list(weights), time.process_time(), 0
    optimiser = torch.optim.AdamW(weights, weight_decay=1e-4, fused=True)
    while (done := (time.process_time() - started) / (until - started)) < 1:
        steps += 1
        optimiser.param_groups[0]["lr"] = rate * min(steps / 10, 1, 2 * (1 - done))
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(weights, max_gradient)
        optimiser.step()
    return steps


class Remembered(nn.Module):
    """A frozen backbone of DETR, which runs once for each image that it is shown."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone, self.known = backbone.requires_grad_(False), {}

    def forward(self, pixels: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        keys = [hash(image.numpy().tobytes()) for image in pixels]
        for key, image, own in zip(keys, pixels.split(1), mask.split(1), strict=True):
            if key not in self.known:
                self.known[key] = self.backbone(image, own)[-1]
        return [tuple(map(torch.cat, zip(*(self.known[key] for key in keys), strict=True)))]


def detr(training: Sequence[Sample], tests: Sequence[Sample], classes: Sequence[str], seconds: float) -> Row:
    """DETR from COCO, on flipped images. Its ResNet-50 is frozen, which more than doubles the steps."""
    transformers.logging.set_verbosity_error()
    name, random = "facebook/detr-resnet-50", np.random.default_rng(0)
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=len(classes), auxiliary_loss=True)
    config.dropout = 0.0
    network = transformers.DetrForObjectDetection.from_pretrained(
        name, config=config, ignore_mismatched_sizes=True
    )
    load_resnet(network.model.backbone.model, name, "model.backbone.conv_encoder.model.")
    network.model.backbone = Remembered(network.model.backbone)
    until, extent = time.process_time() + seconds, np.array(upright_size(training[0].source))
    size = (extent[::-1] * (DETR_PIXELS / extent.prod()) ** 0.5).round().astype(int).tolist()

    def resized(sample: Sample) -> Tensor:
        return functional.interpolate(pixels_of(sample)[None], size, mode="bilinear", antialias=True)[0]

    def views() -> Iterator[tuple[Tensor, Row]]:
        for sample, truth in zip(training, truths_of(training, classes), strict=True):
            low, high = np.split(boxes_of(truth.objects) / np.tile(upright_size(sample.source), 2), 2, 1)
            labels, image = torch.tensor([each.label for each in truth.objects]), resized(sample)
            for flips in FLIPS:
                centres = np.where([-1 in flips, -2 in flips], 1 - (low + high) / 2, (low + high) / 2)
                boxes = torch.tensor(np.hstack([centres, high - low])).float()
                yield image.flip(flips), {"class_labels": labels, "boxes": boxes}

    def loss() -> Tensor:
        images, labels = zip(*(shown[row] for row in random.choice(len(shown), 2)), strict=True)
        return network(torch.stack(images), labels=list(labels)).loss

    shown = list(views())
    steps = optimise((each for each in network.parameters() if each.requires_grad), loss, 1e-4, until, 0.1)
    found = []
    for sample in tests:
        with torch.no_grad():
            output = network(resized(sample)[None])
        chances, (centres, sides) = output.logits[0].softmax(1)[:, :-1], output.pred_boxes[0].split(2, 1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1).clamp(0, 1).numpy()
        boxes, best = boxes * np.tile(upright_size(sample.source), 2), chances.flatten().topk(100)
        rows, labels = np.divmod(best.indices.numpy(), len(classes))
        found.append(list(map(Detection, labels.tolist(), best.values.tolist(), map(tuple, boxes[rows]))))
    table = coco_precisions(found, truths_of(tests, classes), len(classes))
    return {"mAP": percent(np.nanmean(table[0])), "mAP 0.5:0.95": percent(np.nanmean(table)), "steps": steps}


class UNet(nn.Module):
    """A U-Net over ResNet-18, with a skip connection from each of its five resolutions."""

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 128, 256, 512]
        config = transformers.ResNetConfig(hidden_sizes=widths, depths=[2] * 4, layer_type="basic")
        self.resnet = transformers.ResNetModel(config)
        load_resnet(self.resnet, "timm/resnet18.a1_in1k")
        self.decoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in [(512 + 256, 128), (128 + 128, 64), (64 + 64, 32), (32 + 64, 16)]
        )
        self.last = nn.Conv2d(16, 4, 3, 1, 1)
        nn.init.constant_(self.last.bias, -3)

    def forward(self, pixels: Tensor) -> Tensor:
        skips = [self.resnet.embedder.embedder(pixels.contiguous(memory_format=torch.channels_last))]
        features = self.resnet.embedder.pooler(skips[0])
        for stage in self.resnet.encoder.stages:
            skips.append(features := stage(features))
        for block, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = block(torch.cat([functional.interpolate(features, skip.shape[2:]), skip], 1))
        return functional.pixel_shuffle(self.last(features), 2)[:, 0, : pixels.shape[2], : pixels.shape[3]]


def unet(training: Sequence[Sample], tests: Sequence[Sample], classes: Sequence[str], seconds: float) -> Row:
    """All of the U-Net, on flipped and relit crops of which most hold a defect: cross-entropy plus Dice."""
    network, random = UNet().to(memory_format=torch.channels_last), np.random.default_rng(0)
    until = time.process_time() + seconds

    def pairs(samples: Sequence[Sample]) -> list[tuple[Tensor, Tensor]]:
        masks = (np.zeros(upright_size(sample.source)[::-1], bool) for sample in samples)
        result = []
        for sample, truth, mask in zip(samples, truths_of(samples, classes), masks, strict=True):
            for each in truth.objects:
                left, top, right, bottom = map(int, each.box)
                mask[top:bottom, left:right] |= each.mask
            result.append((pixels_of(sample), torch.from_numpy(mask)))
        return result

    def crop() -> Tensor:
        on_defect = random.random() < 0.7
        both, places = known[random.choice(defective) if on_defect else random.integers(len(known))]
        room = np.array(both.shape[1:]) - CROP
        centre = places[random.integers(len(places))] if on_defect else random.integers(room + CROP)
        top, left = (centre - random.integers(CROP, size=2)).clip(0, room)
        return both[:, top : top + CROP, left : left + CROP].flip(FLIPS[random.integers(4)])

    def loss() -> Tensor:
        batch = torch.stack([crop() for _ in range(6)])
        gain, shift = 0.2 * torch.randn(2, len(batch), 1, 1, 1)
        logits, wanted = network(batch[:, :3] * (1 + gain) + shift), batch[:, 3]
        shared, total = ((logits.sigmoid() * wanted).sum((1, 2)), (logits.sigmoid() + wanted).sum((1, 2)))
        dice = ((2 * shared + 10) / (total + 10)).mean()
        return functional.binary_cross_entropy_with_logits(logits, wanted) + 1 - dice

    known = []
    for pixels, mask in pairs(training):
        lacking = [0, max(CROP - mask.shape[1], 0), 0, max(CROP - mask.shape[0], 0)]
        known.append((functional.pad(torch.cat([pixels, mask[None]]), lacking), mask.nonzero().numpy()))
    defective = [row for row, (_, places) in enumerate(known) if len(places)]
    steps = optimise(network.train().parameters(), loss, 2e-3, until, 2.0)
    thresholds, overlaps, alarms = torch.arange(-3.0, 4)[:, None, None], [], []
    for pixels, mask in pairs(tests):
        with torch.no_grad():
            found = network.eval()(pixels[None]) > thresholds
        if mask.any():
            overlaps.append((found & mask).sum((1, 2)) / (found | mask).sum((1, 2)))
        else:
            alarms.append(found.flatten(1).any(1).float())
    iou, best = torch.stack(overlaps).mean(0).max(0)
    good = percent(torch.stack(alarms)[:, best].mean()) if alarms else None
    return {"IoU": percent(iou), "good with a finding": good, "steps": steps}


def compare(peer: Callable[..., Row], tasks: Sequence[str], suite: Path, store: Store) -> None:
    """Prints a row for each task."""

    def measure(task: str) -> Row:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        own = next(row for row in store.rows() if row["key"] == {"task": task, "split": 0})
        training, tests = (read(suite / task / f"{part}-0.csv").samples for part in ("train", "test"))
        classes = sorted({each.label for sample in training for each in sample.objects})
        return peer(training, tests, classes, own["result"]["seconds"]) | {
            "seconds": own["result"]["seconds"]
        }

    probe = partial(of_source, peer, optimise)
    results = [store.get({"task": t, "peer": peer.__name__}, partial(measure, t), probe) for t in tasks]
    rows = [
        [f"`{task}`", *(f"{value}{mark(result)}" if value is not None else "" for value in result.values())]
        for task, result in zip(tasks, results, strict=True)
    ]
    print_table(["task", *results[0]], rows)


if __name__ == "__main__":
    boxes = partial(compare, detr, BOX_TASKS)
    run_parts(__doc__, "detection", {"boxes": boxes, "masks": partial(compare, unet, MASK_TASKS)})
