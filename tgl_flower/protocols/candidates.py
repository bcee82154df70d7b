"""What TGL configurations cost and how well they mix, in closed form and for many at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, betaincinv, ndtri

# Under random sampling, the share of rounds in which some node may exceed its stated load.
OVERLOAD_CHANCE = 0.01

Counts = NDArray[np.int64]
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Candidates:
    """Configurations with one hop of gossip. The four budgets are arrays that broadcast."""

    leaves: int
    balanced: bool
    relays: Counts
    push: Counts
    gossip: Counts
    pull: Counts

    @classmethod
    def of(cls, leaves: int, sampling: str, *budgets: Any) -> Self:
        """From (n_r, b_lr, b_rr, b_rl), each a number or an array."""
        return cls(leaves, sampling == "balanced", *np.broadcast_arrays(*np.atleast_1d(*budgets)))

    def __getitem__(self, index: Any) -> Self:
        budgets = np.broadcast_arrays(self.relays, self.push, self.gossip, self.pull)
        return type(self)(self.leaves, self.balanced, *(budget[index] for budget in budgets))

    @property
    def edges(self) -> Counts:
        """Models sent in a round."""
        return self.relays * (self.push + self.gossip) + self.leaves * self.pull

    @property
    def relay_load(self) -> Counts:
        """Models in plus out at the busiest relay: exact, or kept in 99 of 100 random rounds."""
        pulls = self.leaves * self.pull
        if self.balanced:
            return self.push + 2 * self.gossip - (-pulls // self.relays)
        # Every leaf and every other relay picks this relay independently. Hoeffding (1956) shows
        # that the count's tail is no heavier than that of a binomial with the same mean.
        senders = np.where(self.gossip < self.relays - 1, self.gossip, 0)
        pullers = np.where(self.pull < self.relays, pulls / self.relays, 0)
        trials = (senders > 0) * (self.relays - 1) + (pullers > 0) * self.leaves
        certain = self.gossip - senders + (pullers == 0) * self.leaves
        chance = (senders + pullers) / np.maximum(trials, 1)
        picked = _rarely_exceeded(trials, chance, OVERLOAD_CHANCE / self.relays)
        return np.asarray(self.push + self.gossip + certain + picked)

    @property
    def leaf_load(self) -> Counts:
        """Models in plus out at the busiest leaf, in the same sense."""
        if self.balanced:
            return self.pull - (-self.relays * self.push // self.leaves)
        chance = self.push / self.leaves
        return self.pull + _rarely_exceeded(self.relays, chance, OVERLOAD_CHANCE / self.leaves)

    def most_push(self, leaf_load: int) -> Counts:
        """The largest push budget that keeps to this leaf load, or 0."""
        pushes = np.clip(leaf_load - self.pull, 0, self.relays)
        if self.balanced:
            return np.asarray(pushes * self.leaves // self.relays)
        chance = betaincinv(pushes + 1, self.relays - pushes, OVERLOAD_CHANCE / self.leaves)
        return np.asarray(np.where(pushes < self.relays, chance, 1) * self.leaves, dtype=np.int64)

    def factors(self, gossip: str | None = None) -> tuple[Shares, Shares, Shares, Shares, Shares]:
        """beta_lr, beta_rr, beta_rl, beta_TGL and beta'. `gossip` is None, "ell" or "ell_pull"."""
        leaves, relays = self.leaves, self.relays
        lr, rl = _of_sample(self.push, leaves), _of_sample(self.pull, relays)
        on_ring = self.balanced and gossip is None
        if on_ring or gossip == "ell_pull":
            rr = _of_sample(self.gossip + 1, relays)
        else:
            others, sent = np.maximum(relays - 1, 1), np.maximum(self.gossip, 1)
            rr = (1 - (1 - sent / others) ** relays) / sent - 1 / others
        rr = np.where(self.gossip > 0, rr, 1.0)
        tgl = lr * rr * rl
        if not self.balanced:
            return lr, rr, rl, tgl, (tgl + leaves / relays * lr * (1 + rr)) / 2  # equation 6
        # Each stage moves the mean independently. A ring, whose weights are even, does not.
        by_push = _of_uneven_deal(relays * self.push, leaves)
        by_gossip = 0 if on_ring else (self.gossip > 0) * rr / relays
        by_pull = rr * _of_uneven_deal(leaves * self.pull, relays)
        return lr, rr, rl, tgl, leaves / 2 * (by_push + (lr - by_push) * (by_gossip + by_pull))


def _of_sample(size: Counts, among: Counts | int) -> Shares:
    """The variance of the mean of a sample without replacement, as a share of the whole's."""
    return np.asarray((among - size) / (size * np.maximum(among - 1, 1)))


def _of_uneven_deal(slots: Counts, among: Counts | int) -> Shares:
    """Likewise when `slots` are dealt out evenly: only those left over make the mean vary."""
    extra = slots % among
    return np.asarray((extra / slots) ** 2 * _of_sample(np.maximum(extra, 1), among))


def _rarely_exceeded(trials: Counts, chance: Shares, risk: Shares | float) -> Counts:
    """The least count that a binomial exceeds with a probability of at most `risk`."""
    z, mean = -ndtri(risk), trials * chance
    guess = mean + z * np.sqrt(mean * (1 - chance)) + (z**2 - 1) * (1 - 2 * chance) / 6
    count, trials, chance, risk = np.broadcast_arrays(guess, trials, chance, risk)
    count = np.clip(count, 0, trials).astype(np.int64)

    def exceeded(counts: Counts, at: NDArray[np.intp]) -> NDArray[np.bool_]:
        return np.asarray((counts < 0) | (bdtrc(counts, trials[at], chance[at]) > risk[at]))

    rising = falling = np.arange(len(count))
    while len(rising := rising[exceeded(count[rising], rising)]):
        count[rising] += 1
    while len(falling := falling[~exceeded(count[falling] - 1, falling)]):
        count[falling] -= 1
    return np.asarray(count)
