"""Validated settings. Their defaults are defined in `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
)

from .errors import SentlabError, format_suggestion
from .evaluation.metrics import METRICS
from .plugins import load_plugins

MIN_CONVERGING_PASSES = 50  # a lower `model.max_passes` truncates a linear solver on purpose

Count = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
UnitFraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
ComponentSpec = str | dict[str, JsonValue]  # see `models/components.py`


def to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


type OneOrMore[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(to_list)]


class Section(BaseModel):
    """One section of the config."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
        path = [
            str(component)
            for component in (section, *first_error["loc"])
            if str(component).isidentifier()
        ]
        key = ".".join(path)
        if first_error["type"] == "extra_forbidden":
            raise SentlabError(
                f"There is no option {key}.{format_suggestion(path[-1], cls.model_fields)}"
            )
        setting = (
            key if isinstance(first_error["input"], Mapping) else f"{key}={first_error['input']}"
        )
        raise SentlabError(
            f"{setting} is not valid. {first_error['msg'].removeprefix('Value error, ')}."
        )


def _check_monitor(name: str) -> str:
    load_plugins()
    names = [name for name, metric in METRICS.items() if metric.compute]
    if name not in names:
        raise ValueError(f"Choose from: {', '.join(names)}. For your own, add --plugin FILE.py")
    return name


class Schedule(Section):
    """The training settings of one stage. A run overrides these defaults in config.yaml."""

    epochs: Count
    batch_size: Count
    lr: PositiveFloat
    accumulate_grad_batches: Count = 1
    optimizer: ComponentSpec = "adam"
    adam_beta1: UnitFraction = 0.9
    adam_beta2: UnitFraction = 0.999
    adam_epsilon: PositiveFloat = 1e-8
    sparse_adam: bool = True
    rmsprop_alpha: UnitFraction = 0.9
    rmsprop_epsilon: PositiveFloat = 1e-7
    momentum: UnitFraction = 0
    weight_decay: Annotated[float, Field(ge=0)] = 0
    clip: PositiveFloat | None = None
    decay: Literal[False, True, "linear", "cosine"] = False
    warmup: Annotated[float, Field(ge=0)] | None = None
    decay_warmup: UnitFraction = 0.1
    scheduler: ComponentSpec | None = None
    max_steps: Count | None = None
    monitor: Annotated[str, AfterValidator(_check_monitor)] = "loss"
    patience: Count | None = None
    patience_steps: Count = 1
    averaging: bool = False
    snapshots: Count = 16
    snapshot_steps: Count = 8
    batch_norm_texts: Count = 1024
    group_by_length: bool | None = None
    length_jitter: UnitFraction = 0.1
    precision: Literal[32, "bfloat16"] = 32
    loss: ComponentSpec = "cross_entropy"
    focal_gamma: Annotated[float, Field(ge=0)] = 2
    method: ComponentSpec = "standard"
    fgm_epsilon: PositiveFloat = 0.2
    fgm_weight: PositiveFloat = 1
    vat_epsilon: PositiveFloat = 0.2
    vat_weight: PositiveFloat = 1
    vat_probe_scale: PositiveFloat = 0.1
    callbacks: Annotated[list[ComponentSpec], BeforeValidator(to_list)] = Field(
        default_factory=list
    )
    label_smoothing: UnitFraction = 0
    neighbor_smoothing: Annotated[float, Field(ge=0, lt=1 / 3)] = 0
    validations: Annotated[int, Field(gt=0, le=16)] = 1
