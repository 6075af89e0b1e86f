"""The settings of a pretrained encoder, which can be checked without loading one."""

from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..errors import SentlabError
from ..settings import Count, Section

Pooling = Literal["auto", "mean", "first", "last"]

# The commits that the documented results were measured with; the defaults for `revision: null`.
REVISIONS = {
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "intfloat/e5-base-v2": "f52bf8ec8c7124536f0efb74aca902b2995e5bcd",
    "intfloat/e5-large-v2": "f169b11e22de13617baa190a028a32f3493550b6",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "FacebookAI/xlm-roberta-base": "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "google-bert/bert-base-chinese": "8f23c25b06e129b6c986331a13d8d025a92cf0ea",
}


def _check_extra_installed(name: str) -> str:
    if not find_spec("transformers"):
        raise SentlabError(
            f'encoder={name} needs the transformers extra. Run pip install ".[transformers]"'
        )
    return name


class EncoderSettings(Section):
    encoder: Annotated[str, AfterValidator(_check_extra_installed)]
    revision: str | None
    prompt: str | None
    last_layers: Count
    max_length: Annotated[int, Field(ge=4)]
    pooling: Pooling
    int16: bool
