"""Trains the segmentation networks in processes that share the parameters without locks (Hogwild)."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bhg3d_ros.scene.segmentation.network_layout import CONTEXT_LAYERS, DETAIL_LAYERS
from bhg3d_ros.scene.segmentation.range_features import FEATURE_NAMES
from training.networks.network_parameters import NetworkParameters
from training.networks.optimiser import Optimiser
from training.segmentation.losses import Losses, compute_losses
from training.segmentation.samples import Sample, create_sample
from training.workcells.assets import Assets
from training.workcells.labelled_clouds import LabelledCloud, generate_clouds

_NEW_SAMPLE_COUNT = 2  # in each batch
_REPLAYED_SAMPLE_COUNT = 6
_INITIAL_SAMPLE_COUNT = 200
_BUFFER_CAPACITY = 6000  # samples of 0.7 MB, in each process
_WARM_UP_STEP_COUNT = 50
_REPORT_PERIOD = 30.0  # seconds


class Schedule(NamedTuple):
    """The learning rate falls linearly to zero."""

    duration: float  # seconds
    learning_rate: float
    seed: int


class _ReplayBuffer:
    """The latest samples. One is drawn less often after each use."""

    def __init__(self, samples: Iterator[Sample], rng: np.random.Generator) -> None:
        self._source = samples
        self._rng = rng
        self._samples = {index: next(samples) for index in range(_INITIAL_SAMPLE_COUNT)}
        self._sample_count = _INITIAL_SAMPLE_COUNT
        self._use_counts = np.zeros(_BUFFER_CAPACITY)

    def draw_batch(self) -> list[torch.Tensor]:
        """Return the stacked fields of some new samples, and then of some earlier ones."""
        priorities = 1 / (4 + self._use_counts)
        priorities = priorities[: len(self._samples)]
        indices = self._rng.choice(
            len(priorities), _REPLAYED_SAMPLE_COUNT, False, priorities / priorities.sum()
        )
        new_indices = ((self._sample_count + np.arange(_NEW_SAMPLE_COUNT)) % _BUFFER_CAPACITY).tolist()
        self._samples.update((index, next(self._source)) for index in new_indices)
        self._sample_count += _NEW_SAMPLE_COUNT
        self._use_counts[indices] += 1
        self._use_counts[new_indices] = 0
        batch_indices = [*new_indices, *indices.tolist()]
        fields = zip(*(self._samples[index] for index in batch_indices), strict=True)
        return [torch.from_numpy(np.stack(field)) for field in fields]


def create_parameters(seed: int) -> NetworkParameters:
    """Return random parameters of both networks."""
    return NetworkParameters((CONTEXT_LAYERS, DETAIL_LAYERS), 2, FEATURE_NAMES, seed)


def train_networks(
    parameters: NetworkParameters,
    assets: Assets,
    real_clouds: Sequence[LabelledCloud],
    schedule: Schedule,
    output_path: Path,
) -> None:
    """Update `parameters` on every core, and save them to `output_path` meanwhile and at the end."""
    parameters.weights.share_memory_()
    parameters.biases.share_memory_()
    context = multiprocessing.get_context("fork")
    workers = [
        context.Process(target=_run_worker, args=(parameters, assets, real_clouds, schedule, index))
        for index in range(multiprocessing.cpu_count())
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        while worker.exitcode is None:
            worker.join(_REPORT_PERIOD)
            parameters.save(output_path)
        if worker.exitcode:
            raise RuntimeError(f"a training process exited with status {worker.exitcode}")


def _run_worker(
    parameters: NetworkParameters,
    assets: Assets,
    real_clouds: Sequence[LabelledCloud],
    schedule: Schedule,
    worker_index: int,
) -> None:
    end_time = time.monotonic() + schedule.duration
    threadpool_limits(1)
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rng = np.random.default_rng([schedule.seed, worker_index])
    torch.manual_seed(rng.integers(2**32))
    samples = (create_sample(cloud, rng) for cloud in generate_clouds(assets, real_clouds, rng))
    buffer = _ReplayBuffer(samples, rng)
    optimiser = Optimiser(parameters)
    new_sample_losses = []
    report_time = time.monotonic()
    step_count = 0
    while (remaining_time := end_time - time.monotonic()) > 0:
        step_count += 1
        batch = buffer.draw_batch()
        losses = compute_losses(parameters.split_convolutions(), batch)
        gradients = torch.autograd.grad(losses.sum(0).mean(), (parameters.weights, parameters.biases))
        rate_factor = min(step_count / _WARM_UP_STEP_COUNT, remaining_time / schedule.duration)
        optimiser.apply_gradients(*gradients, schedule.learning_rate * rate_factor)
        new_sample_losses.append(losses[:, :_NEW_SAMPLE_COUNT].mean(1).tolist())
        if worker_index == 0 and time.monotonic() > report_time + 4 * _REPORT_PERIOD:
            report_time = time.monotonic()
            means = Losses(*np.mean(new_sample_losses, axis=0).round(3).tolist())
            print(f"{remaining_time:.0f} s left, {step_count} steps: {means}", flush=True)
            new_sample_losses.clear()
