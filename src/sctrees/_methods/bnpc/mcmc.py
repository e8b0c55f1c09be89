"""Run several MCMC chains in parallel until they converge, or until the step or time limit is reached."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from sctrees._base.log import create_progress_bar
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats

MAX_STEPS = 5000  # per chain, unless `n_steps` is set
MAX_SAMPLES = 200  # over all chains; thinning keeps to this, which bounds the memory
# Chains whose statistic exceeds 1 by this after `min_steps` are in different modes. The limit then falls as
# 1 / sqrt(n_steps), whereas the excess of chains that merely mix slowly falls as 1 / n_steps.
_APART_EXCESS = 0.3
_MIN_DIAGNOSTIC_STEPS = 60  # steps before convergence is tested, so that the burn-in covers the warm-up


@dataclass(frozen=True)
class StoppingRule:
    """Stop after `n_steps`, or without it at convergence; in any case at the `time.monotonic` deadline."""

    n_steps: int | None = None
    deadline: float = np.inf
    threshold: float = 1.05
    stops_if_apart: bool = False  # also stop once the chains are found in different modes


class _Sample(Protocol):
    @property
    def step(self) -> int: ...


class Segment[Chain, Sample](NamedTuple):
    """The result of consecutive steps."""

    chain: Chain
    trace: Floats  # [step, quantity]
    samples: list[Sample]


@dataclass(frozen=True)
class Sampler[Chain, Sample]:
    """A model's chains. Segment lengths depend on the data, never on the clock, so a seed determines the result."""

    advance: Callable[[Any, int, int, Chain], Segment[Chain, Sample]]  # of the data, n_steps, thin and a chain
    data: Any
    chains: list[Chain]
    trace_names: tuple[str, ...]  # the second is the number of clones
    segment_steps: int
    min_steps: int
    tolerance: Floats | float = 0.0  # [quantity]: added to the standard deviation within chains, in quadrature


@dataclass(frozen=True)
class Posterior[Sample]:
    """The chains' traces, and the samples after their burn-in."""

    trace_names: tuple[str, ...]
    trace: Floats  # [chain, step, quantity]
    samples: list[Sample]
    gelman_rubin: Floats  # [quantity]
    converged: bool
    is_apart: bool = False  # stopped by `stops_if_apart`


def get_burn_in(n_steps: int) -> int:
    """Return the length of the burn-in: the first third of the steps."""
    return n_steps // 3


def compute_lugsail_gelman_rubin(trace: Floats, tolerance: Floats | float = 0.0) -> Floats:
    """Return sqrt((n - 1) / n + tau^2 / (n s^2)) for each quantity of `trace` (n_chains, n, n_quantities).

    This is the statistic of Vats and Knudson. s^2 is the within-chain variance, and tau^2 = 2 tau_b^2 - tau_{b/3}^2 is
    the lugsail batch means estimator, about the mean of all chains. Batches of n / 5, not sqrt(n), detect chains that
    remain in separate modes. The square of `tolerance` is added to s^2.
    """
    _, n, n_quantities = trace.shape
    centered = trace - trace[0, 0]

    def compute_batch_variance(length: int) -> Floats:
        batches = centered[:, n % length :].reshape(-1, length, n_quantities)
        return length * batches.mean(axis=1).var(axis=0, ddof=1)

    long = compute_batch_variance(n // 5)
    short = compute_batch_variance(n // 15)
    between = np.maximum(2 * long - short, long)
    within = centered.var(axis=1, ddof=1).mean(axis=0) + np.square(tolerance)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(between > 0, np.sqrt((n - 1) / n + between / (n * within)), 1.0)


def run_chains[Chain, Sample: _Sample](
    sampler: Sampler[Chain, Sample], stopping: StoppingRule, workers: Workers, label: str = "Sampling clones"
) -> Posterior[Sample]:
    """Advance the chains, segment by segment, until `stopping` applies."""
    chains = sampler.chains
    n_chains = len(chains)
    max_steps = stopping.n_steps or MAX_STEPS
    shared_data = workers.share_data(sampler.data)
    trace = np.empty((n_chains, 0, len(sampler.trace_names)))
    samples: list[Sample] = []
    step = 0
    thin = 4
    with create_progress_bar(label, stopping.n_steps, "step") as progress_bar:
        while True:
            n_steps = min(sampler.segment_steps, max_steps - step)
            segments = list(
                workers.distribute(
                    partial(_advance_task, sampler.advance, n_steps, thin), [(shared_data, chain) for chain in chains]
                )
            )
            chains = [segment.chain for segment in segments]
            step = step + n_steps
            trace = np.concatenate([trace, [segment.trace for segment in segments]], axis=1)
            if n_chains * (step - get_burn_in(step)) > max(MAX_SAMPLES, 4 * n_chains) * thin:
                thin *= 2
            samples += [sample for segment in segments for sample in segment.samples]
            samples = [s for s in samples if s.step > get_burn_in(step) and (s.step % thin == 0 or s.step == step)]
            can_diagnose = step >= _MIN_DIAGNOSTIC_STEPS
            statistic = (
                compute_lugsail_gelman_rubin(trace[:, get_burn_in(step) :], sampler.tolerance)
                if can_diagnose
                else np.full(trace.shape[2], np.nan)
            )
            converged = bool(statistic.max() < stopping.threshold)
            progress_bar.set_postfix_str(
                f"{trace[:, -1, 1].mean():.0f} clones, Gelman-Rubin {statistic.max():.2f}", False
            )
            progress_bar.update(n_steps)
            can_stop = converged and stopping.n_steps is None and step >= sampler.min_steps
            if can_stop or step == max_steps or time.monotonic() > stopping.deadline:
                return Posterior(sampler.trace_names, trace, samples, statistic, converged)
            excess = np.delete(statistic, 1).max() - 1  # a marginal clone only needs more steps
            is_apart = excess > _APART_EXCESS * (sampler.min_steps / step) ** 0.5
            if stopping.stops_if_apart and step >= sampler.min_steps and is_apart:
                return Posterior(sampler.trace_names, trace, samples, statistic, converged, is_apart=True)


def _advance_task[Result](advance: Callable[..., Result], n_steps: int, thin: int, task: tuple[Any, Any]) -> Result:
    return advance(task[0], n_steps, thin, task[1])
