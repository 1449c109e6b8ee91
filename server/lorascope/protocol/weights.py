"""The fields that say which weights answer a request."""

import hashlib
import json
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field

from lorascope.core.numbers import not_a_switch
from lorascope.core.request import MAX_PARTS, MAX_SCALE
from lorascope.protocol.parsing import Body, Refused


def _as_text(user: Any) -> str:
    """Clients also send a number or an object."""
    return user if isinstance(user, str) else json.dumps(user, sort_keys=True)


UserId = Annotated[str, BeforeValidator(_as_text)]


class ScaledAdapter(Body):
    model_config = ConfigDict(extra="forbid")  # A misspelt scale would give the full strength.
    refused: ClassVar = {
        **dict.fromkeys(("id", "path"), Refused("send the name from /v1/models", unless=())),
        **dict.fromkeys(("alpha", "strength", "weight"), Refused("send scale", unless=())),
    }

    name: str
    """An adapter, a blend or an alias of either, as `/v1/models` names them."""
    scale: Annotated[float, Field(ge=-MAX_SCALE, le=MAX_SCALE), BeforeValidator(not_a_switch)] = 1
    """What its update is multiplied by. At 1 it is as it was trained, and at 0 it is left out."""


def _is_a_list(value: Any) -> Any:
    if value in ("", {}):
        return []
    if not isinstance(value, list):
        raise ValueError('Send a list, such as [{"name": "receipts", "scale": 0.5}]')
    return value


class WeightsRequest(Body):
    model: str | None = None
    """An adapter, a blend, a split or the base model, as `/v1/models` names them. By default the
    base answers."""
    lora: Annotated[
        list[ScaledAdapter],
        Field(max_length=MAX_PARTS, fail_fast=True),
        BeforeValidator(_is_a_list),
    ] = []
    """Adapters whose scaled updates are added to the base model, which `model` must then name. An
    empty list adds nothing."""
    user: UserId | None = None
    """Requests with the same value go to the same arm of a split, on every replica. It is not
    logged or kept."""
    safety_identifier: UserId | None = None
    """It takes the place of `user`, if that is absent."""

    def weights(self) -> dict[str, Any]:
        user = self.user or self.safety_identifier
        return {
            "model": self.model or None,
            "lora": tuple((part.name, part.scale) for part in self.lora),
            "user": hashlib.sha256(user.encode()).digest() if user else None,
        }
