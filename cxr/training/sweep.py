"""Every head on every frozen backbone, cross-validated inside the training split. The best is refitted."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cxr.data.feature_store import FeatureStore
from cxr.errors import CxrError
from cxr.files import read_json, value_digest, write_json
from cxr.models.backbones import Backbone
from cxr.models.pretrained import weights_digest
from cxr.source import source_digest
from cxr.training.batches import LabelledImages, NamedImages
from cxr.training.devices import describe, precision_on
from cxr.training.features import FeatureOrder
from cxr.training.folds import draw_folds
from cxr.training.frozen import FrozenWork
from cxr.training.jobs import Workers
from cxr.training.ranking import ranked
from cxr.training.recipes import FrozenRecipe
from cxr.training.results import Fit

Trials = list[dict[str, Any]]


class Sweep:
    """Making one checks what could stop it. `features` and `finished` are folders that outlive a run."""

    def __init__(
        self,
        recipe: FrozenRecipe,
        backbones: Sequence[Backbone],
        train: NamedImages,
        val: NamedImages,
        features: Path,
        finished: Path,
    ) -> None:
        self._recipe, self._train, self._val, self._finished = recipe, train, val, finished
        self._backbones = {backbone.name: backbone for backbone in backbones}
        if len(self._backbones) < len(backbones):
            names = [backbone.name for backbone in backbones]
            raise CxrError(f"sweep.backbones names {max(names, key=names.count)} twice. Remove or rename one.")
        self._digests = {name: weights_digest(backbone) for name, backbone in self._backbones.items()}
        self._folds = draw_folds(train.labels, train.groups, recipe.folds, recipe.seed)
        makers = [source_digest("cxr.training.features"), version("torch"), version("timm")]
        self._store = FeatureStore(features, value_digest(makers)[:12])
        self._content = value_digest(
            [
                makers,
                source_digest("cxr.training.frozen"),
                asdict(replace(recipe, backbones=[])),
                [values.tolist() for values in (train.pictures, train.labels, self._folds)],
            ]
        )

    def run(self, workers: Workers) -> Fit:
        started = time.perf_counter()
        # Asked of a worker, so that every job uses one precision, and a cache never mixes two or their timings.
        precision, self._device = workers.start(partial(_hardware, self._recipe.precision)).result()
        self._recipe = replace(self._recipe, precision=precision)
        done = dict(self._finished_earlier())
        waiting = [name for name in self._backbones if name not in done]
        for (name, new), (trials, fresh) in workers.results(map(self._cross_validation, waiting)):
            self._store.add(self._extractor(name, self._recipe.precision), new, fresh)
            write_json(self._record(name), {"trials": trials, "digest": value_digest(trials)})
            done[name] = trials
            print(
                f"{name} ({len(done)}/{len(self._backbones)}): {len(new):,} new images, "
                f"best cross-validated AUC {max(trial['cv_auc'] for trial in trials):.4f}",
                file=sys.stderr,
            )

        trials = ranked([trial for name in self._backbones for trial in done[name]], self._recipe.folds)
        name, head = trials[0]["backbone"], trials[0]["head"]
        work, _ = self._work(name, replace(self._recipe, heads=[head]))
        # In float32, as prediction is, since the calibration and the threshold rest on these.
        val, new = self._order(name, self._val, "fp32")
        fit, fresh = workers.start(partial(work.refit, val, self._val.labels)).result()
        self._store.add(self._extractor(name, "fp32"), new, fresh)
        print(
            f"{fit.architecture}: cross-validated AUC {trials[0]['cv_auc']:.4f}, validation AUC {fit.best.val_auc:.4f}",
            file=sys.stderr,
        )
        return replace(fit, trials=trials, seconds=time.perf_counter() - started)

    def _finished_earlier(self) -> Iterator[tuple[str, Trials]]:
        for name in self._backbones:
            with suppress(OSError, ValueError, KeyError):  # then it is done again
                record = read_json(self._record(name))
                if value_digest(record["trials"]) == record["digest"]:
                    print(f"{name}: finished earlier", file=sys.stderr)
                    yield name, record["trials"]

    def _record(self, name: str) -> Path:
        return (
            self._finished
            / f"{value_digest([self._content, self._device, self._recipe.precision, self._digests[name]])[:24]}.json"
        )

    def _extractor(self, name: str, precision: str) -> str:
        return f"{self._digests[name][:24]}-{precision}"

    def _cross_validation(self, name: str) -> tuple[tuple[str, list[str]], partial[tuple[Trials, Any]]]:
        work, new = self._work(name, self._recipe)
        return (name, new), partial(work.cross_validate, self._folds)

    def _work(self, name: str, recipe: FrozenRecipe) -> tuple[FrozenWork, list[str]]:
        order, new = self._order(name, self._train, recipe.precision)
        return FrozenWork(self._backbones[name], recipe, order, self._train.labels), new

    def _order(self, name: str, images: NamedImages, precision: str) -> tuple[FeatureOrder, list[str]]:
        """What a worker needs for these images' features, and the pictures that it must compute."""
        stored, pictures = self._store.read(self._extractor(name, precision)), images.pictures.tolist()
        known = [picture for picture in dict.fromkeys(pictures) if picture in stored]
        new = {picture: position for position, picture in enumerate(pictures) if picture not in stored}
        place = {picture: position for position, picture in enumerate([*known, *new])}
        order = FeatureOrder(
            known=np.array([stored[picture] for picture in known], np.float32).reshape(-1, self._backbones[name].width),
            new=LabelledImages(images.pixels, images.rows[[*new.values()]], images.labels[[*new.values()]]),
            positions=np.array([place[picture] for picture in pictures]),
            precision=precision,
        )
        return order, list(new)


def _hardware(setting: str, device: torch.device) -> tuple[str, str]:
    return precision_on(device, setting), describe(device)
