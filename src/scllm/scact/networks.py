"""The two VAEs, the translators between their latent spaces, and the discriminators."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK_WIDTH = 16
N_EXPERTS = 9


class Shape(NamedTuple):
    """The sizes that determine a network."""

    blocks: list[int]
    n_genes: int
    n_input_genes: int
    n_programs: int
    n_summary: int
    n_latent: int
    n_hidden: int


class Peaks(NamedTuple):
    """A batch of ATAC cells, as one bag of open peaks per cell and chromosome."""

    indices: Tensor
    weights: Tensor
    offsets: Tensor
    summary: Tensor


def _mlp(n_in: int, n_hidden: int, n_out: int, dropout: float = 0.1) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(n_in, n_hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(n_hidden, n_out)
    )


def _gaussian(output: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_variance = output.chunk(2, dim=1)
    # Starting narrow keeps the first updates from drowning in sampling noise.
    return mean, (log_variance - 4).clamp(-10, 4)


def zinb_nll(counts: Tensor, log_mean: Tensor, log_theta: Tensor, dropout_logit: Tensor) -> Tensor:
    """Return the negative log-likelihood of each count under a zero-inflated negative binomial."""
    theta, log_odds = log_theta.exp(), log_mean - log_theta
    log_zero = theta * functional.logsigmoid(-log_odds)
    log_count = (
        counts * functional.logsigmoid(log_odds)
        + torch.lgamma(counts + theta)
        - torch.lgamma(theta)
        - torch.lgamma(counts + 1)
    )
    given_kept = log_zero + torch.where(counts > 0, log_count, functional.softplus(dropout_logit - log_zero))
    return functional.softplus(dropout_logit) - given_kept


class BlockLinear(nn.Module):
    """One linear layer per chromosome, applied to cells × chromosomes × features."""

    def __init__(self, n_blocks: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_blocks, BLOCK_WIDTH, BLOCK_WIDTH) / BLOCK_WIDTH**0.5)
        self.bias = nn.Parameter(torch.zeros(n_blocks, 1, BLOCK_WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        """Transform each chromosome with its own weights."""
        return torch.baddbmm(self.bias, x.transpose(0, 1), self.weight).transpose(0, 1)


class RnaVae(nn.Module):
    """Encodes log-normalised variable genes; decodes ZINB counts and expected expression programs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.encoder = _mlp(shape.n_input_genes, shape.n_hidden, 2 * shape.n_latent)
        self.decoder = nn.Sequential(nn.Linear(shape.n_latent, shape.n_hidden), nn.GELU())
        self.programs = nn.Linear(shape.n_hidden, shape.n_programs)
        self.bottleneck = nn.Linear(shape.n_hidden, shape.n_latent)
        # Per gene: weights of the log rate and of the dropout logit, their biases, and log dispersion.
        self.gene_weights = nn.Parameter(torch.zeros(shape.n_genes, 2, shape.n_latent))
        self.gene_biases = nn.Parameter(torch.tensor([0.0, -3.0, 0.0]).repeat(shape.n_genes, 1))

    def encode(self, expression: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and log variance."""
        return _gaussian(self.encoder(expression))

    def expected(self, latent: Tensor) -> Tensor:
        """Return the expected scores of the expression programs."""
        return self.programs(self.decoder(latent))

    def nll(self, latent: Tensor, counts: Tensor, genes: Tensor, log_expected: Tensor) -> Tensor:
        """Return the ZINB loss of some genes, given the counts that an average cell would have."""
        hidden = self.bottleneck(self.decoder(latent))
        rate_weights, dropout_weights = self.gene_weights.index_select(0, genes).unbind(1)
        rate_bias, dropout_bias, log_theta = self.gene_biases.index_select(0, genes).unbind(1)
        log_mean = log_expected + functional.linear(hidden, rate_weights, rate_bias)
        dropout_logit = functional.linear(hidden, dropout_weights, dropout_bias)
        return zinb_nll(counts, log_mean, log_theta.clamp(-6, 6), dropout_logit)


class AtacVae(nn.Module):
    """Encodes and decodes peaks chromosome by chromosome, with a Bernoulli likelihood."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        n_peaks, self.n_blocks = sum(shape.blocks), len(shape.blocks)
        width = self.n_blocks * BLOCK_WIDTH
        self.peak_inputs = nn.Parameter(torch.randn(n_peaks, BLOCK_WIDTH) * 0.01)
        self.encoder_blocks = nn.Sequential(nn.GELU(), BlockLinear(self.n_blocks), nn.GELU(), nn.Flatten())
        self.merge = nn.Linear(width, BLOCK_WIDTH)
        self.encoder = _mlp(BLOCK_WIDTH + shape.n_summary, shape.n_hidden, 2 * shape.n_latent)
        self.decoder = nn.Sequential(
            nn.Linear(shape.n_latent + 1, width),
            nn.GELU(),
            nn.Unflatten(1, (self.n_blocks, BLOCK_WIDTH)),
            BlockLinear(self.n_blocks),
        )
        self.peak_outputs = nn.Parameter(torch.zeros(n_peaks, BLOCK_WIDTH))

    def chromosomes(self, peaks: Peaks) -> Tensor:
        """Summarise each chromosome by itself, then all of them together."""
        bags = functional.embedding_bag(
            peaks.indices, self.peak_inputs, peaks.offsets, mode="sum", per_sample_weights=peaks.weights
        )
        return self.merge(self.encoder_blocks(bags.view(-1, self.n_blocks, BLOCK_WIDTH))).tanh()

    def encode(self, chromosomes: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and log variance, given the linear path's `summary` too."""
        return _gaussian(self.encoder(torch.cat([chromosomes, summary], dim=1)))

    def nll(
        self, latent: Tensor, depth: Tensor, is_open: Tensor, peaks: Tensor, base_logit: Tensor
    ) -> Tensor:
        """Return the Bernoulli loss, as cells × chromosomes × the `peaks` sampled from each."""
        hidden = self.decoder(torch.cat([latent, depth], dim=1))
        logits = torch.einsum("ncw,cpw->ncp", hidden, functional.embedding(peaks, self.peak_outputs))
        logits = logits + base_logit + depth[:, :, None]
        return functional.binary_cross_entropy_with_logits(logits, is_open, reduction="none")


class Translator(nn.Module):
    """Three layers whose weights are a mixture of experts, chosen once per cell by a gate."""

    def __init__(self, n_latent: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(n_latent, 64), nn.ReLU(), nn.Linear(64, N_EXPERTS), nn.Softmax(1))
        self.layers = nn.ModuleList(nn.Linear(n_latent, N_EXPERTS * n_latent) for _ in range(3))

    def forward(self, latent: Tensor) -> Tensor:
        """Move cells to the other latent space."""
        gate, hidden = self.gate(latent)[:, :, None], latent
        for depth, layer in enumerate(self.layers):
            experts = layer(functional.gelu(hidden) if depth else hidden).unflatten(1, (N_EXPERTS, -1))
            hidden = hidden + (gate * experts).sum(dim=1)
        return hidden


class Network(nn.Module):
    """Both autoencoders and both translators."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.rna, self.atac = RnaVae(shape), AtacVae(shape)
        self.to_rna, self.to_atac = Translator(shape.n_latent), Translator(shape.n_latent)

    def forward(self, peaks: Peaks) -> tuple[Tensor, Tensor]:
        """Return the cells' place in the RNA latent space, and their expected programs."""
        latent = self.to_rna(self.atac.encode(self.atac.chromosomes(peaks), peaks.summary)[0])
        return latent, self.rna.expected(latent)


def discriminator(n_latent: int) -> nn.Module:
    """Return a network that tells a modality's own cells from translated ones."""
    return _mlp(n_latent, 64, 1)
