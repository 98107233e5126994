"""Handing out a sweep's jobs, and keeping what has finished."""

import threading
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

from cxr import versions
from cxr.cohort.folds import draw_folds
from cxr.errors import CxrError
from cxr.files import read_json, value_digest, write_json
from cxr.networks.backbones import Backbone
from cxr.networks.devices import describe
from cxr.process.progress import logger
from cxr.training.batches import LabelledImages, NamedImages
from cxr.training.frozen.feature_store import FeatureStore
from cxr.training.frozen.features import FeatureOrder
from cxr.training.frozen.ranking import ranked
from cxr.training.frozen.worker_jobs import FrozenWork
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.jobs import Workers
from cxr.training.precision import precision_on
from cxr.training.results import Fit

Trials = list[dict[str, Any]]
_SHARED_CACHES = threading.Lock()  # sweeps take turns, and each keeps every worker busy


class Sweep:
    """Making one checks what could stop it. `features` and `finished` are folders that outlive a run."""

    def __init__(
        self,
        settings: FrozenHyperparameters,
        backbones: Sequence[Backbone],
        train: NamedImages,
        val: NamedImages,
        features: Path,
        finished: Path,
    ) -> None:
        self._settings, self._train, self._val, self._finished = settings, train, val, finished
        self._backbones = {backbone.name: backbone for backbone in backbones}
        if len(self._backbones) < len(backbones):
            names = [backbone.name for backbone in backbones]
            raise CxrError(f"sweep.backbones names {max(names, key=names.count)} twice. Remove or rename one.")
        self._digests = {name: backbone.digest() for name, backbone in self._backbones.items()}
        self._folds = draw_folds(train.targets, train.groups, settings.folds, settings.seed, "lower sweep.folds")
        makers = [versions.FEATURE_CACHE, version("torch"), version("timm")]
        self._store = FeatureStore(features, value_digest(makers)[:12])
        data = [values.tolist() for values in (train.pictures, train.targets.labels, self._folds)]
        self._content = value_digest([makers, versions.STAGES["train"], asdict(replace(settings, backbones=[])), data])

    def run(self, workers: Workers) -> Fit:
        with _SHARED_CACHES:
            return self._run(workers)

    def _run(self, workers: Workers) -> Fit:
        started, asked = time.perf_counter(), asdict(self._settings)
        # Asked of a worker, so that every job uses one precision, and a cache never mixes two or their timings.
        precision, self._device = workers.start(partial(_hardware, self._settings.precision)).result()
        self._settings = replace(self._settings, precision=precision)
        done = dict(self._finished_earlier())
        waiting = [name for name in self._backbones if name not in done]
        for (name, new), (trials, fresh) in workers.results(map(self._cross_validation, waiting)):
            self._store.add(self._extractor(name, self._settings.precision), new, fresh)
            write_json(self._record(name), {"trials": trials, "digest": value_digest(trials)})
            done[name] = trials
            logger.info(
                f"{name} ({len(done)}/{len(self._backbones)}): {len(new):,} new images, "
                f"best cross-validated AUC {max(trial['cv_auc'] for trial in trials):.4f}"
            )

        trials = ranked([trial for name in self._backbones for trial in done[name]], self._settings.folds)
        name, head = trials[0]["backbone"], trials[0]["head"]
        work, _ = self._work(name, replace(self._settings, heads=[head]))
        # In float32, as prediction is, since the calibration and the threshold rest on these.
        val, new = self._order(name, self._val, "fp32")
        fit, fresh = workers.start(partial(work.refit, val, self._val.targets)).result()
        self._store.add(self._extractor(name, "fp32"), new, fresh)
        logger.info(
            f"{fit.architecture}: cross-validated AUC {trials[0]['cv_auc']:.4f}, validation AUC {fit.best.val_auc:.4f}"
        )
        return replace(fit, settings=asked, figures=trials[0], trials=trials, seconds=time.perf_counter() - started)

    def _finished_earlier(self) -> Iterator[tuple[str, Trials]]:
        for name in self._backbones:
            with suppress(OSError, ValueError, KeyError):  # then it is done again
                record = read_json(self._record(name))
                if value_digest(record["trials"]) == record["digest"]:
                    logger.info(f"{name}: finished earlier")
                    yield name, record["trials"]

    def _record(self, name: str) -> Path:
        digest = value_digest([self._content, self._device, self._settings.precision, self._digests[name]])
        return self._finished / f"{digest[:24]}.json"

    def _extractor(self, name: str, precision: str) -> str:
        return f"{self._digests[name][:24]}-{precision}"

    def _cross_validation(self, name: str) -> tuple[tuple[str, list[str]], partial[tuple[Trials, Any]]]:
        work, new = self._work(name, self._settings)
        return (name, new), partial(work.cross_validate, self._folds)

    def _work(self, name: str, settings: FrozenHyperparameters) -> tuple[FrozenWork, list[str]]:
        order, new = self._order(name, self._train, settings.precision)
        return FrozenWork(self._backbones[name], settings, order, self._train.targets), new

    def _order(self, name: str, images: NamedImages, precision: str) -> tuple[FeatureOrder, list[str]]:
        """What a worker needs for these images' features, and the pictures that it must compute."""
        stored, pictures = self._store.read(self._extractor(name, precision)), images.pictures.tolist()
        known = [picture for picture in dict.fromkeys(pictures) if picture in stored]
        new = {picture: position for position, picture in enumerate(pictures) if picture not in stored}
        place = {picture: position for position, picture in enumerate([*known, *new])}
        order = FeatureOrder(
            known=np.array([stored[picture] for picture in known], np.float32).reshape(-1, self._backbones[name].width),
            new=LabelledImages(images.pixels, images.rows[[*new.values()]], images.targets[[*new.values()]]),
            positions=np.array([place[picture] for picture in pictures]),
            precision=precision,
        )
        return order, list(new)


def _hardware(setting: str, device: torch.device) -> tuple[str, str]:
    return precision_on(device, setting), describe(device)
