"""The validated settings of a whole run."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field

from ..data.protocols import PROTOCOLS, Protocol
from ..data.settings import DataSettings
from ..data.sources import resolve_existing_path
from ..features.vectors.sources import VectorSettings
from ..models.components import list_custom_components
from ..pipelines.building import make_pipeline, resolve_device
from ..pipelines.threshold_targets import ThresholdTarget
from ..settings import Count, OneOrMore, PositiveFloat, Section, Seed, UnitFraction
from ..text.tokenizer import Tokenizer
from ..training.settings import SelfTraining, TrainerSettings
from .distillation import DistillationSettings

EncodersByLanguage = dict[str, list[OneOrMore[str]]]  # for each language, lists of alternatives


class AutoSettings(Section):
    effort: PositiveFloat
    members: list[str]
    frozen: EncodersByLanguage
    fine_tuned: EncodersByLanguage
    min_to_fine_tune: Annotated[int, Field(ge=0)]


class Heuristics(Section):
    """The thresholds that `resolve_settings` uses. config.yaml describes each."""

    large_from: Count
    subwords_from: UnitFraction
    skew_ratio: Annotated[float, Field(ge=1)]
    small_set_from: Count
    small_set_below: Count
    small_set_lr_scale: PositiveFloat
    zero_vectors_below: Count
    zero_vectors_unseen: UnitFraction
    stacking_texts: Count
    keep_rare_words: bool
    rare_words_class_below: Count
    rare_words_set_below: Count


class RunSettings(Section):
    model_config = ConfigDict(extra="ignore")  # `config/helper_keys.py` checks the other keys

    name: str | None
    seed: Seed
    device: str
    threads: Annotated[int, Field(gt=0, le=1024)] | None
    kernels: bool
    data: DataSettings
    tokenizer: Tokenizer
    vectors: VectorSettings
    trainer: TrainerSettings
    self_training: SelfTraining
    heuristics: Heuristics
    auto: AutoSettings | None
    teacher: str | None
    init: str | None
    drop_seen_tests: bool
    distillation: DistillationSettings
    threshold: ThresholdTarget
    # Each of these sections is validated by the class that its `name` selects.
    featurizer: dict[str, Any]
    model: dict[str, Any]
    protocol: dict[str, Any]
    if_large: dict[str, Any]  # the sections that differ for large data

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Validate every section of `config` before any data is read, and resolve its device."""
        settings = cls.parse(config)
        settings.create_protocol()
        for sized_settings in map(settings.apply_size_overrides, (False, True)):
            make_pipeline(sized_settings.featurizer, sized_settings.model)
            list(list_custom_components(sized_settings.trainer))
        if settings.vectors.path:
            resolve_existing_path("vectors.path", settings.vectors.path)
        return settings.model_copy(update={"device": resolve_device(settings.device)})

    def create_protocol(self) -> Protocol:
        return PROTOCOLS[self.protocol["name"]].parse(self.protocol, "protocol")

    def apply_size_overrides(self, is_large: bool) -> Self:
        """Return the settings with `if_large` merged in if `is_large`, and then emptied."""
        return self.parse(dict(self) | (self.if_large if is_large else {}) | {"if_large": {}})

    def get_hyperparameters(self) -> dict[str, Any]:
        """List the settings for TensorBoard, without duplicated sections."""
        duplicated_sections: dict[str, Any] = {
            "tokenizer": True,
            "vectors": True,
            "model": {"resolved"},
        }
        return self.model_dump(
            exclude=duplicated_sections | {"data": {"source"}, "if_large": True}, exclude_none=True
        )
