"""From "SwarmSGD: Scalable Decentralized SGD with Local Updates" (Nadiradze et al., 2019)."""

from collections import defaultdict
from dataclasses import dataclass

from numpy.random import Generator
from scipy.sparse import csr_array, triu

from tgl_flower.errors import SettingError, require_count
from tgl_flower.updates.algorithm import Algorithm, Step, require_symmetric


@dataclass(frozen=True)
class SwarmSGD(Algorithm):
    """In an interaction, both ends of a random link take `local_steps` and adopt their mean.

    A round is n / 2 interactions, so that an agent has one on average.
    """

    local_steps: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("local_steps", self.local_steps)

    def steps(self, graph: csr_array, round_number: int, rng: Generator) -> list[Step]:
        """Interactions run side by side, except that each waits for its ends' earlier ones."""
        waves: dict[int, dict[int, list[tuple[int, float]]]] = defaultdict(dict)
        free_at = [0] * graph.shape[0]
        for first, second in self.interactions(graph, round_number, rng):
            wave = max(free_at[first], free_at[second])
            waves[wave][first] = waves[wave][second] = [(first, 0.5), (second, 0.5)]
            free_at[first] = free_at[second] = wave + 1
        steps = []
        for pairs in waves.values():
            agents = dict.fromkeys(sorted(pairs), ())
            steps += [Step(agents)] * (self.local_steps - 1) + [Step(agents, after=pairs)]
        return steps

    def interactions(
        self, graph: csr_array, round_number: int, rng: Generator
    ) -> list[tuple[int, int]]:
        """A round's links, in order. With an odd n, every second round has the extra one."""
        require_symmetric(graph.sign(), self)
        links, agents = triu(graph, k=1), graph.shape[0]
        if not links.nnz:
            raise SettingError(
                f"SwarmSGD needs a link to draw, and round {round_number} has none. Run with at "
                "least 2 leaves, on a graph that has links in every round."
            )
        count = agents * round_number // 2 - agents * (round_number - 1) // 2
        drawn = rng.integers(links.nnz, size=count)
        return list(zip(links.row[drawn].tolist(), links.col[drawn].tolist(), strict=True))
