"""The LightningModule: losses, weight averaging, and the choice of the best epoch."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from scllm.scact.batches import N_GUIDED, Batch, Batches
from scllm.scact.networks import Network, Peaks, Shape, discriminator

WEIGHTS = {
    "translation": 1.0,
    "rna_programs": 0.3,
    "rna_elbo": 0.1,
    "atac_elbo": 0.1,
    "alignment": 0.03,
    "latent_cycle": 0.03,
    "data_cycle": 0.03,
    "adversarial": 0.003,
    "discriminator": 1.0,
}
KL_WEIGHT = 0.2
SUMMARY_NOISE = 0.1
AVERAGING = 0.99


class ScactModule(LightningModule):
    """Trains all parts together. After training, `best` holds the weights to use."""

    history: Tensor

    def __init__(self, shape: Shape, batches: Batches, *, max_epochs: int, seed: int) -> None:
        super().__init__()
        self.batches, self.seed, self.n_genes = batches, seed, shape.n_genes
        self.network = Network(shape)
        self.discriminators = nn.ModuleList(discriminator(shape.n_latent) for _ in range(2))
        # Whatever must come back from other processes is part of the state dict.
        self.average = deepcopy(self.network).requires_grad_(False)
        self.best = deepcopy(self.average)
        self.register_buffer("history", torch.full((max_epochs,), torch.inf))
        self._errors: list[Tensor] = []
        # Dividing each ELBO by the values that a cell has makes the weights fit any depth.
        data = batches.material
        self.sizes = [x.nnz / x.shape[0] for x in (data.counts, data.open_peaks)]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Use one optimiser, which DDP supports without special cases."""
        parameters = [*self.network.parameters(), *self.discriminators.parameters()]
        return torch.optim.AdamW(parameters, lr=5e-3, weight_decay=0.1, fused=True)

    def train_dataloader(self) -> Iterator[Batch]:
        """Give each process its own stream of batches."""
        return self.batches.stream(np.random.default_rng([self.seed, self.global_rank]))

    def val_dataloader(self) -> DataLoader:
        """Give every process all held-out cells."""
        return DataLoader(cast(Dataset, self.batches.held_out()), batch_size=None)

    def on_train_start(self) -> None:
        """Seed each process, since spawned ones start unseeded."""
        torch.default_generator.manual_seed(self.seed + 1 + self.global_rank)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the weighted sum of the losses."""
        return torch.stack([WEIGHTS[name] * loss for name, loss in self.losses(batch).items()]).sum()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return each term of the objective, unweighted."""
        net, peaks = self.network, batch.peaks
        summary = peaks.summary + SUMMARY_NOISE * torch.randn_like(peaks.summary)
        chromosomes = net.atac.chromosomes(peaks)
        rna, rna_kl = _sample(*net.rna.encode(batch.expression))
        own_atac, atac_kl = _sample(*net.atac.encode(chromosomes, summary))
        # The chromosome blocks learn from accessibility alone: given targets, they would memorise them.
        atac = net.atac.encode(functional.dropout(chromosomes.detach(), 0.5), summary)[0]
        as_rna, as_atac = net.to_rna(atac), net.to_atac(rna)
        rna_back, atac_back = net.to_rna(as_atac), net.to_atac(as_rna)

        def rna_nll(latent: Tensor, cells: slice) -> Tensor:
            nll = net.rna.nll(
                latent[cells], batch.counts[cells], batch.sampled_genes, batch.log_expected[cells]
            )
            return nll.mean() * self.n_genes / self.sizes[0]

        def atac_nll(latent: Tensor, cells: slice) -> Tensor:
            depth, is_open = peaks.summary[cells, -1:], batch.is_open[cells]
            nll = net.atac.nll(latent[cells], depth, is_open, batch.sampled_peaks, batch.base_logit)
            return (nll.mean(dim=0) * batch.peak_weights).sum() / self.sizes[1]

        everyone, guided, free = slice(None), slice(N_GUIDED), slice(N_GUIDED, None)
        # Partners have the same composition, so the discriminators do not punish unequal mixtures.
        contests = [(rna[guided], as_rna[guided]), (own_atac[guided], as_atac[guided])]
        fooling, judging = zip(*map(_contest, self.discriminators, contests), strict=True)
        return {
            "translation": _squared_error(net.rna.expected(as_rna[guided]), batch.targets).mean(),
            "rna_programs": _squared_error(net.rna.expected(rna), batch.programs).mean(),
            "rna_elbo": rna_nll(rna, everyone) + KL_WEIGHT * rna_kl / self.sizes[0],
            "atac_elbo": atac_nll(own_atac, everyone) + KL_WEIGHT * atac_kl / self.sizes[1],
            "alignment": functional.mse_loss(as_rna[guided], rna[guided].detach())
            + functional.mse_loss(as_atac[guided], atac[guided].detach()),
            "latent_cycle": functional.l1_loss(rna_back, rna.detach())
            + functional.l1_loss(atac_back, atac.detach()),
            "data_cycle": rna_nll(rna_back, free) + atac_nll(atac_back, free),
            "adversarial": fooling[0] + fooling[1],
            "discriminator": judging[0] + judging[1],
        }

    def on_train_batch_end(self, *_: Any) -> None:
        """Update the running average of the weights."""
        # The average forgets quickly at first, so that the random start does not linger in it.
        step = max(1 - AVERAGING, 9 / (self.global_step + 8))
        for average, current in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.lerp_(current.detach(), step)

    def validation_step(self, batch: tuple[Peaks, Tensor], batch_idx: int) -> None:
        """Score the averaged weights."""
        self._errors.append(_squared_error(self.average(batch[0])[1], batch[1]))

    def on_validation_epoch_end(self) -> None:
        """Keep the averaged weights if they are the best so far."""
        error = torch.cat(self._errors).mean()
        self._errors.clear()
        if error < self.history.min():
            self.best.load_state_dict(self.average.state_dict())
        self.history[self.current_epoch] = error
        self.log("held_out_error", error, sync_dist=True)


def _squared_error(predicted: Tensor, programs: Tensor) -> Tensor:
    return (predicted - programs).square().sum(dim=1)


def _sample(mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
    """Draw from a posterior, and return its mean KL divergence from the standard normal."""
    kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2
    return mean + (log_variance / 2).exp() * torch.randn_like(mean), kl


def _contest(judge: nn.Module, latents: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the translator's and the discriminator's loss. Each moves only its own side."""
    real, translated = latents
    frozen = {name: parameter.detach() for name, parameter in judge.named_parameters()}
    fooling = functional.softplus(-functional_call(judge, frozen, (translated,)))
    judging = functional.softplus(-judge(real.detach())) + functional.softplus(judge(translated.detach()))
    return fooling.mean(), judging.mean() / 2
