"""An untrained policy that is small enough to train on two CPU cores."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

END, PAD = "<|im_end|>", "<|pad|>"
WORD = r"\n(?! )|\s*\S+"  # from one space to the next
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}" + END + "{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


def save_small_policy(folder: Path, texts: Iterable[str], seed: int, longest_token: str = WORD) -> None:
    """A two-layer Llama with random weights, and a byte-level BPE tokenizer learned from `texts`.

    A token never spans two matches of `longest_token`. Long tokens make kernels short, and so training quick.
    """
    bpe = Tokenizer(models.BPE())
    pieces = pre_tokenizers.Split(Regex(longest_token), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer = pre_tokenizers.Sequence([pieces, to_bytes])
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        texts,
        trainers.BpeTrainer(vocab_size=2048, special_tokens=[END, PAD], initial_alphabet=alphabet, show_progress=False),
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=END, pad_token=PAD, chat_template=CHAT_TEMPLATE)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=4096,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    set_seed(seed)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
