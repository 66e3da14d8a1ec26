"""Passing fixed clips through networks, and validation."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from t7port import console
from t7port.config.settings import DEBUG_STEPS
from t7port.console import say
from t7port.data.annotations.entries import VALIDATION
from t7port.data.batches import Batch
from t7port.data.plans import ClipPlan, batched, validation_clips
from t7port.errors import Interrupted
from t7port.models.formats.tree import Tree, from_tree
from t7port.training.context import Context
from t7port.training.objective import ranks_of
from t7port.training.progress import Tally
from t7port.training.reporter import ratio, shows_batch
from t7port.video import pictures
from t7port.video.crops import to_pictures

Networks = dict[str, nn.Module]  # '' is the network itself, '_ema' its average
Outputs = dict[str, Tensor]
PREVIEW_CLIPS = 12


def inference_networks(context: Context, trees: dict[str, Tree]) -> Networks:
    return {variant: context.hardware.for_inference(from_tree(tree)) for variant, tree in trees.items()}


def queue_clips(
    context: Context,
    subset: str,
    plans: Iterable[ClipPlan],
    networks: Networks,
    take: Callable[[list[int], Outputs, Batch], None],
) -> None:
    """`take` gets the numbers of the clips that loaded, their outputs from all ranks, and this rank's batch."""

    def evaluate_batch(numbers: range, batch: Batch) -> None:
        inputs, own = context.hardware.put(batch.inputs), context.ranks.share(numbers)
        outputs = {variant: context.hardware.evaluate(network, inputs) for variant, network in networks.items()}
        roll = context.roll_call(batch, subset, ([own[i] for i in batch.kept], outputs))
        if roll.signal:
            raise Interrupted(roll.signal)
        if kept := [number for part, _ in roll.values for number in part]:
            take(
                kept,
                {variant: torch.cat([part[variant] for _, part in roll.values]) for variant in outputs},
                batch,
            )

    size = batch_size(context)
    for i, batch_plans in enumerate(batched(plans, size)):
        numbers = range(i * size, i * size + len(batch_plans))
        context.queue.addjob(context.load(batch_plans), partial(evaluate_batch, numbers))


def batch_size(context: Context) -> int:
    return context.options.test_batch_size or context.options.batch_size


class Validation:
    """The validation clips, which are the same in every epoch."""

    def __init__(self, context: Context) -> None:
        self.context, options = context, context.options
        clips = validation_clips(context.dataset.samples(VALIDATION), options)
        self.plans = list(islice(clips, DEBUG_STEPS * batch_size(context) if options.debug else None))
        self.n_batches = -(-len(self.plans) // batch_size(context))
        self.networks: Networks = {}
        self.scores: dict[str, dict[str, float]] = {}  # of the last validation: loss, top1, top5
        self.shown: list[tuple[pictures.Pictures, str, pictures.Colour]] = []
        self.bar: Any = None

    def queue(self, epoch: int, trees: Callable[[], dict[str, Tree]]) -> None:
        """Validate, after whatever is queued, the networks that `trees` then gives."""
        self.context.queue.then(lambda: self._begin(epoch, trees()))
        queue_clips(self.context, VALIDATION, self.plans, self.networks, partial(self._take, epoch))
        self.context.queue.then(partial(self._end, epoch))

    def _begin(self, epoch: int, trees: dict[str, Tree]) -> None:
        say(f"==> validation epoch # {epoch}")
        self.started = time.perf_counter()
        self.networks.update(inference_networks(self.context, trees))
        self.tallies = {variant: Tally() for variant in trees}
        self.shown = []
        self.bar = console.progress("validation", self.n_batches, "batch")

    def _take(self, epoch: int, numbers: list[int], outputs: Outputs, batch: Batch) -> None:
        targets = torch.tensor([self.plans[number].label for number in numbers])
        for variant, tally in self.tallies.items():
            loss = float(nn.functional.nll_loss(outputs[variant].double(), targets)) + 0.0
            places = ranks_of(outputs[variant], targets)
            top1 = int((places == 0).sum())
            tally.add(len(targets), loss, top1, int((places < 5).sum()))
            if variant == "" and shows_batch(self.context, tally.batches):
                where = f"[{epoch}][{tally.batches}/{self.n_batches}]"
                say(f"Epoch: Validation {where} \t Loss {loss:.4f} \t Acc {top1 / len(targets):.3f}")
        if self.context.options.preview_every:
            for number, clip, scores in zip(numbers, batch.inputs, outputs[""]):
                if number >= len(self.shown) * len(self.plans) / PREVIEW_CLIPS:  # spread over the whole set
                    self._show(to_pictures(clip), self.plans[number].label, int(scores.argmax()))
        self.bar.update()

    def _show(self, clip: pictures.Pictures, truth: int, guess: int) -> None:
        labels = self.context.dataset.labels
        caption = f"true: {labels[truth]}   predicted: {labels[guess] if guess < len(labels) else guess}"
        self.shown.append((clip, caption, pictures.GREEN if guess == truth else pictures.RED))

    def _end(self, epoch: int) -> None:
        self.bar.close()
        self.networks.clear()
        rules = self.context.options.rules
        self.scores = {
            variant: {
                "loss": rules.validation_loss(tally.losses, tally.batches, tally.clips),
                "top1": ratio(tally.top1, tally.clips),
                "top5": ratio(tally.top5, tally.clips),
            }
            for variant, tally in self.tallies.items()
        }
        for variant, scores in self.scores.items():
            title = "VALIDATION SUMMARY" + (", EMA" if variant else "")
            seconds, figures = (
                time.perf_counter() - self.started,
                "Loss: {loss:.2f} \t Acc: {top1:.3f}".format(**scores),
            )
            say(f"Epoch: [{epoch}][{title}] Total Time(s): {seconds:.2f} \t {figures}\n")

    def write_preview(self, name: str) -> None:
        if self.shown and self.context.ranks.first:
            pictures.write_sheet(self.context.folder.path / "previews" / f"{name}.png", self.shown)
            pictures.write_moving_sheet(self.context.folder.path / "previews" / f"{name}.mp4", self.shown)
