"""Run Lightning's trainer so that it leaves no trace in the process or on disk."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scllm.scact.batches import N_GUIDED, Batches
from scllm.scact.module import ScactModule
from scllm.scact.networks import Network, Shape


class Schedule(NamedTuple):
    """How long and where to train."""

    max_epochs: int
    patience: int
    accelerator: str
    devices: int | list[int]
    strategy: str | None
    progress: bool


class _Progress(Callback):
    """One bar over the epochs; Lightning's own starts a new bar for each."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(
            total=trainer.max_epochs, desc="scACT", unit="epoch", disable=not trainer.is_global_zero
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.set_postfix(held_out_error=float(trainer.callback_metrics["held_out_error"]), refresh=False)
        self.bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.total = self.bar.n
        self.bar.close()


def train(shape: Shape, batches: Batches, schedule: Schedule, seed: int) -> tuple[Network, list[float]]:
    """Return the best network, on the CPU, and the held-out error of each epoch."""
    with _isolated(seed):
        module = ScactModule(shape, batches, max_epochs=schedule.max_epochs, seed=seed)
        _fit(_trainer(schedule, steps=min(max(len(batches.guided) // N_GUIDED, 20), 200)), module)
    history = module.history[module.history.isfinite()].tolist()
    if not history:
        raise RuntimeError("Training diverged in its first epoch. Check the RNA counts for extreme values.")
    return module.best.cpu().eval(), history


def _trainer(schedule: Schedule, steps: int) -> Trainer:
    callbacks: list[Callback] = [EarlyStopping("held_out_error", min_delta=1e-4, patience=schedule.patience)]
    several = (len(schedule.devices) if isinstance(schedule.devices, list) else schedule.devices) != 1
    # Lightning's own "auto" would pick Apple's GPU, on which this model is untested.
    automatic = "cuda" if torch.cuda.device_count() else "cpu"
    try:
        return Trainer(
            accelerator=automatic if schedule.accelerator == "auto" else schedule.accelerator,
            devices=schedule.devices,
            # Plain "ddp" would run the rest of the user's script once per device.
            strategy=schedule.strategy or ("ddp_spawn" if several else "auto"),
            # Inside a SLURM job, Lightning would otherwise take over its tasks and signals.
            plugins=[LightningEnvironment()],
            max_epochs=schedule.max_epochs,
            limit_train_batches=steps,
            callbacks=[*callbacks, _Progress()] if schedule.progress else callbacks,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
    except MisconfigurationException as error:
        raise ValueError(f"Cannot train on these devices: {error}") from error


def _fit(trainer: Trainer, module: LightningModule) -> None:
    """Let Ctrl-C through. Lightning answers it by ignoring the signal from then on, and exiting."""
    handler: Any = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module)
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


@contextmanager
def threads(n_threads: int) -> Iterator[None]:
    """Limit the threads of torch, BLAS and OpenMP for a while."""
    before = torch.get_num_threads()
    with threadpool_limits(n_threads):
        torch.set_num_threads(n_threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator and quieten Lightning, then put both and the environment back."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels, environment = [logger.level for logger in loggers], dict(os.environ)
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            torch.default_generator.manual_seed(seed)
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
