"""Chooses the next token from the model's logits."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from ...contracts.errors import BadInput
from ...contracts.sampling import Sampling, Step
from . import candidates as cuts
from . import penalties
from .banned_words import BannedWords
from .candidates import Candidates, Logits
from .detokenizer import REPLACEMENT, Vocabulary
from .mirostat import Mirostat
from .noise import Noise


class Sampler:
    """Chooses the tokens of one reply, in order."""

    def __init__(self, sampling: Sampling, seed: int, vocabulary: Vocabulary, prompt_tokens: int = 0) -> None:
        self._sampling, self._vocabulary = sampling, vocabulary
        self._seed, self._prompt_tokens = seed, prompt_tokens
        self._steps = [step for step in sampling.sampler_priority if _is_on(step, sampling)]
        self._banned_tokens = {*sampling.custom_token_bans, *(vocabulary.end_ids if sampling.ban_eos_token else ())}
        self._banned_words = BannedWords(sampling.banned_words)
        self._mirostat = Mirostat(sampling) if sampling.mirostat_mode else None
        self._reply: list[int] = []
        self._every_token = cache(np.arange)
        self._is_breaker = cache(self._breaks_phrases)

    def pick(self, logits: Logits, history: Sequence[int]) -> int:
        """`history` is the prompt and the reply so far. `logits` are left as they are."""
        ruled_out: list[int] = []
        while True:
            noise = Noise(self._seed, len(history) - self._prompt_tokens, len(ruled_out))
            candidates = self.candidates(logits, history, ruled_out, noise.coin)
            token = int(candidates.tokens[index := noise.winner(candidates)])
            if not self._completes_banned_word(history, token):
                break
            ruled_out.append(token)
        if self._mirostat:
            self._mirostat.learn(float(candidates.probabilities[index]))
        self._reply.append(token)
        return token

    def best_two(self, logits: Logits, history: Sequence[int]) -> tuple[list[int], float] | None:
        """For a draft model: what `pick` would take, any runner-up, and the first one's chance. Nothing changes."""
        if not np.isfinite(logits.max()):
            return None
        noise = Noise(self._seed, len(history) - self._prompt_tokens)
        candidates = self.candidates(logits, history, (), noise.coin)
        tokens = [int(candidates.tokens[index := noise.winner(candidates)])]
        if len(candidates.tokens) == 1:  # the samplers leave no choice, so the model's own chances say more
            candidates = Candidates(self._every_token(len(logits)), logits)
            chance = float(candidates.probabilities[tokens[0]])
            return [*tokens, int(np.where(candidates.tokens == tokens[0], -np.inf, logits).argmax())], chance
        others = Candidates(np.delete(candidates.tokens, index), np.delete(candidates.logits, index))
        if np.isfinite(others.logits.max()):
            tokens.append(int(others.tokens[noise.winner(others)]))
        return tokens, float(candidates.probabilities[index])

    def candidates(
        self, logits: Logits, history: Sequence[int], ruled_out: Iterable[int] = (), coin: float = 0
    ) -> Candidates:
        """The tokens that the next one is drawn from."""
        candidates = Candidates(self._every_token(len(logits)), logits)
        if banned := self._banned_tokens.union(ruled_out):
            candidates = candidates.changed(np.array([*banned]), lambda logits, _: np.full_like(logits, -np.inf))
            if candidates.logits.max() == -np.inf:
                raise BadInput("Every token that the model could write is banned; ban fewer.")
        with np.errstate(over="ignore"):  # some models rule tokens out with the lowest number there is
            for step in self._steps:
                candidates = self._apply(step, candidates, history, coin)
        return self._mirostat.cut(candidates, len(logits)) if self._mirostat else candidates

    def _apply(self, step: Step, candidates: Candidates, history: Sequence[int], coin: float) -> Candidates:
        sampling = self._sampling
        recent = slice(-sampling.repetition_penalty_range, None)  # a range of 0 takes them all
        match step:
            case "repetition_penalty":
                return penalties.repetition(candidates, history[recent], sampling.repetition_penalty)
            case "presence_penalty":
                return penalties.for_use(candidates, self._reply, once=sampling.presence_penalty)
            case "frequency_penalty":
                return penalties.for_use(candidates, self._reply, each_time=sampling.frequency_penalty)
            case "dry":
                return penalties.dry(candidates, history[recent], sampling, self._is_breaker)
            case "top_n_sigma":
                return cuts.top_n_sigma(candidates, sampling.top_n_sigma)
            case "temperature":
                return cuts.temperature(candidates, sampling.temperature)
            case "top_k":
                return cuts.top_k(candidates, sampling.top_k)
            case "top_p":
                is_min_p_next = self._steps[self._steps.index(step) + 1 :][:1] == ["min_p"]
                return cuts.top_p(candidates, sampling.top_p, sampling.min_p if is_min_p_next else 0)
            case "typical_p":
                return cuts.typical_p(candidates, sampling.typical_p)
            case "min_p":
                return cuts.min_p(candidates, sampling.min_p)
            case "xtc":
                if coin >= sampling.xtc_probability:
                    return candidates
                return cuts.exclude_top_choices(candidates, sampling.xtc_threshold, self._ends_a_line)

    def _completes_banned_word(self, history: Sequence[int], token: int) -> bool:
        if not self._banned_words:
            return False
        tail, decode = history[-self._banned_words.reach :], self._vocabulary.decode_visible
        return self._banned_words.completed(decode(tail).rstrip(REPLACEMENT), decode([*tail, token]))

    def _breaks_phrases(self, token: int) -> bool:
        """Control tokens do too, or DRY would keep a reply from ending as the last one did."""
        text = self._vocabulary.decode([token])
        is_control = token in self._vocabulary.end_ids or text != self._vocabulary.decode_visible([token])
        return is_control or any(breaker in text for breaker in self._sampling.dry_sequence_breakers)

    def _ends_a_line(self, token: int) -> bool:
        """XTC spares these, or paragraphs and replies would run on."""
        return token in self._vocabulary.end_ids or "\n" in self._vocabulary.decode([token])


def _is_on(step: Step, sampling: Sampling) -> bool:
    strength = {"dry": "dry_multiplier", "xtc": "xtc_probability"}.get(step, step)
    return bool(getattr(sampling, strength) != getattr(Sampling, strength))
