"""A name that sends each request to one of its arms."""

import hashlib
import json
import math
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.recipe import Split, digest_of
from lorascope.core.models import Arm


@dataclass(frozen=True)
class CompiledSplit:
    recipe: Split
    digest: str  # It changes with a share, and with any arm's content.
    arms: tuple[Arm, ...]  # Those that may answer, with any split among them replaced by its own.

    @property
    def source(self) -> str:
        return self.recipe.source


Compiled = CompiledAdapter | CompiledSplit


def compile_split(recipe: Split, served: Mapping[str, Compiled | None]) -> CompiledSplit:
    """In `served`, None is the base model."""
    identity = []
    shares: defaultdict[tuple[str, str | None], float] = defaultdict(float)
    for name, share in recipe.open_arms.items():
        digest = own.digest if (own := served[name]) else None
        identity.append((name, share, digest))
        for arm in own.arms if isinstance(own, CompiledSplit) else [Arm(name, 1, digest)]:
            shares[arm.name, arm.digest] += share * arm.share
    arms = (Arm(name, round(share, 12), digest) for (name, digest), share in shares.items())
    return CompiledSplit(recipe, digest_of("split", identity), tuple(arms))


def choose_arm(name: str, split: Split, user: bytes | None) -> str:
    """Weighted rendezvous hashing: the arms race, each with an exponential time at the rate of its
    share. Raising a share shortens that arm's time alone, so users move only to it.

    Replicas of different releases must agree, so the hash can never change.
    """
    times = {
        arm: -math.log(_uniform(name, arm, user) if user else 1 - random.random()) / share
        for arm, share in split.open_arms.items()
    }
    return min(times, key=times.__getitem__)


def _uniform(name: str, arm: str, user: bytes) -> float:
    """Above 0, and at most 1. The split's name makes it independent of other splits'."""
    digest = hashlib.sha256(user + json.dumps([name, arm]).encode()).digest()
    return (int.from_bytes(digest[:6]) + 1) / 2**48
