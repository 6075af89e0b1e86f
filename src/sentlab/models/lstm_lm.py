"""An LSTM language model. It generates text, and its weights initialize the classifier."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import Features, Sequences
from ..nn.collation import CollatedSequences
from ..settings import Count, Schedule, UnitFraction
from ..text.vocabulary import UNKNOWN_ID
from ..utils.threads import use_threads
from .base import MODELS, Examples, Stage, Task
from .lstm import LSTMClassifier

END_OF_TEXT = 0  # the head's classes are the end of the text, then 1 + each word id


@MODELS.register("lstm_lm")
class LanguageModel(LSTMClassifier):
    class Settings(LSTMClassifier.Settings):
        bidirectional: Literal[False]
        pretrain: Schedule
        pretrain_tokens: Count
        pretrain_dropout: UnitFraction
        initialize_classifier: bool

    reads_unlabeled = True

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        # Copies, since fine-tuning the classifier must not modify the language model.
        self.lm_embedding = copy.deepcopy(self.embedding)
        self.lm_embedding.word_dropout = 0
        self.lm_lstm = copy.deepcopy(self.lstm)
        self.lm_lstm.dropout = settings.pretrain_dropout
        state_size = self.lstm.output_size
        self.start = nn.Parameter(torch.zeros(state_size))  # the state before the first word
        # Exact probabilities at a twentieth of a full softmax's cost, since most words are common.
        cutoffs = [20 * step**2 * (1 + step) for step in range(1, 30)]
        cutoffs = [cutoff for cutoff in cutoffs if cutoff < inputs] or [1]
        self.next_word = nn.AdaptiveLogSoftmaxWithLoss(
            state_size, 1 + inputs, cutoffs, 1, head_bias=True
        )

    def runs_on_kernels(self) -> bool:
        return True

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        largest_cluster = np.diff([0, *self.next_word.cutoffs]).max()
        return super().floats_needed(sizes) + (sizes + 1) * largest_cluster

    def compute_nll(self, batch: Sequences, labels: None = None) -> Tensor:
        """Return the mean negative log likelihood of the words, and of each text's end."""
        states = self.lm_lstm(self.lm_embedding(batch))
        text_ids = batch.segment_ids()
        positions = torch.arange(len(text_ids), device=text_ids.device) + text_ids
        target_count = len(text_ids) + len(batch)
        contexts = self.start.expand(target_count, -1).index_copy(0, positions + 1, states.float())
        targets = text_ids.new_full((target_count,), END_OF_TEXT).index_copy(
            0, positions, batch.ids.long() + 1
        )
        if isinstance(batch, CollatedSequences):
            return self._compute_clustered_nll(contexts, targets, batch.extra_inputs)
        return self.next_word(contexts, targets).loss

    def collate(self, batch: object, static_shapes: bool = False) -> object | None:
        """Add, for each cluster of `next_word`, the indices of the targets that belong to it."""
        collated = super().collate(batch, static_shapes)
        if not isinstance(collated, CollatedSequences):
            return collated
        ids, offsets = collated.source.to_arrays()
        targets = np.insert(ids + 1, offsets[1:], END_OF_TEXT)
        clusters = np.searchsorted(self.next_word.cutoffs, targets, "right") - 1
        indices = (np.flatnonzero(clusters == index) for index in range(self.next_word.n_clusters))
        return replace(collated, extra_inputs=tuple(map(torch.from_numpy, indices)))

    def _compute_clustered_nll(
        self, contexts: Tensor, targets: Tensor, cluster_indices: tuple[Tensor, ...]
    ) -> Tensor:
        """Compute `next_word`'s loss without its own `forward`, which syncs the device."""
        softmax = self.next_word
        head_targets = targets.clone()
        total_nll = contexts.new_zeros(())
        for cluster, indices in enumerate(cluster_indices):
            if len(indices):
                head_targets.index_fill_(0, indices, softmax.shortlist_size + cluster)
                logits = softmax.tail[cluster](contexts.index_select(0, indices))
                cluster_targets = targets.index_select(0, indices) - softmax.cutoffs[cluster]
                total_nll = total_nll + F.cross_entropy(logits, cluster_targets, reduction="sum")
        return F.cross_entropy(softmax.head(contexts), head_targets) + total_nll / len(targets)

    @torch.no_grad()
    def unsupervised_scores(self, inputs: Features) -> dict[str, float]:
        total_nll = 0.0
        with use_threads(for_kernels=True):
            for batch in self.batches(inputs):
                total_nll += self.compute_nll(batch).item() * (len(batch.ids) + len(batch))
        return {"perplexity": math.exp(total_nll / (inputs.sizes().sum() + len(inputs)))}

    @torch.no_grad()
    def sample_words(
        self, ids: list[int], max_word_count: int, temperature: float, seed: int
    ) -> list[int]:
        self.eval()
        generator = torch.Generator().manual_seed(seed)
        word_ids = list(ids)
        while len(word_ids) < len(ids) + max_word_count:
            context_ids = np.array(word_ids[-500:], np.int32)
            batch = Sequences(context_ids, np.array([0, len(context_ids)])).to(self.device)
            states = self.lm_lstm(self.lm_embedding(batch))
            scores = self.next_word.log_prob(states[-1:] if word_ids else self.start[None])[0].cpu()
            scores[1 + UNKNOWN_ID] = -math.inf
            if len(word_ids) == len(ids):
                scores[END_OF_TEXT] = -math.inf
            probabilities = ((scores - scores.max()) / max(temperature, 1e-6)).softmax(0)
            if (
                sampled_class := int(torch.multinomial(probabilities, 1, generator=generator))
            ) == END_OF_TEXT:
                break
            word_ids.append(sampled_class - 1)
        return word_ids[len(ids) :]

    def stages(self, task: Task) -> Iterator[Stage]:
        inputs = task.pretraining_inputs()
        max_epochs = round(self.settings.pretrain_tokens / inputs.sizes().sum())
        epochs = max(1, min(self.settings.pretrain.epochs, max_epochs))
        layers = self.lm_embedding, self.lm_lstm, self.next_word
        lm_parameters = [self.start, *(weight for layer in layers for weight in layer.parameters())]
        yield Stage(
            "language_model",
            Examples(inputs),
            self.settings.pretrain.model_copy(update={"epochs": epochs}),
            loss=self.compute_nll,
            parameters=dict.fromkeys(lm_parameters, 1.0),
            validation=task.validation and Examples(task.validation.inputs),
        )
        if self.settings.initialize_classifier:
            self.embedding.load_state_dict(self.lm_embedding.state_dict())
            self.lstm.load_state_dict(self.lm_lstm.state_dict())
        stage = self.supervised(task)
        for weight in lm_parameters:
            del stage.parameters[weight]
        yield stage
