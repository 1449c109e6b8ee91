"""What attention.h reads, and a tower's attention."""

import torch
from torch import Tensor

from lorascope.plugin.kernels.library import Library, Words, address, words


def cache_words(cache: Tensor, library: Library) -> tuple[int, ...]:
    """A `Cache`, in a tensor of (blocks, heads, tokens, a key's and a value's width)."""
    if (
        cache.dtype is not library.dtype
        or cache.shape[2] % library.panel
        or not cache[0, 0].is_contiguous()
    ):
        raise TypeError(
            f"The attention kernel cannot use a cache of {cache.dtype} {tuple(cache.shape)}."
        )
    return address(cache), cache.stride(0), cache.stride(1), cache.shape[2]


def sequence_words(starts: Tensor, lengths: Tensor, blocks: Tensor, slots: Tensor) -> Words:
    tables = starts, lengths, blocks
    if any(each.dtype is not torch.int32 for each in tables) or slots.dtype is not torch.int64:
        raise TypeError("The attention kernel takes tables in 32 bits, and slots in 64.")
    return words((len(lengths), *map(address, tables), blocks.stride(0), address(slots)))


def full_attention(
    library: Library, query: Tensor, key: Tensor, value: Tensor, scale: float
) -> Tensor | None:
    """Each is (sequences, tokens, heads, width). None if the kernel cannot take them."""
    count, length, heads, width = query.shape
    stride = query.stride(1)
    layout = query.shape, (length * stride, stride, width, 1), library.dtype
    if any((x.shape, x.stride(), x.dtype) != layout for x in (query, key, value)):
        return None
    if width % library.per_word or not query.numel():
        return None
    # Each sequence has one block.
    block_size, value_width = (n + -n % library.panel for n in (length, width))
    cache = query.new_empty(count, heads, block_size, width + value_width)
    numbers = torch.arange(count + 1, dtype=torch.int32)
    slots = numbers[:-1, None] * block_size + torch.arange(length)
    tables = numbers * length, numbers.new_full((count,), length), numbers, slots
    sequences, blocks, out = (
        sequence_words(*tables),
        words(cache_words(cache, library)),
        query.new_empty(query.shape),
    )
    library.full_attention(
        *(address(query), address(key), address(value), stride, heads, width),
        *(address(sequences), address(blocks), address(out), scale),
    )
    return out
