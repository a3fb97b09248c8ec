"""A vLLM plug-in that lets its CUDA wheel serve greedy requests on a CPU, whose compiled kernels that wheel lacks.

A batch is some of the server's request slots. Its tokens stand one request after another, and `bounds` says where.
"""

from itertools import pairwise

import torch


def _requests(slots, bounds):
    """Each one's place in the batch, its slot, and its tokens. `bounds` may be padded."""
    spans = (slice(*pair) for pair in pairwise(bounds.tolist()))
    return [(place, slot, span) for place, (slot, span) in enumerate(zip(slots.tolist(), spans, strict=False))]


def _length(span):
    return span.stop - span.start


def gather_blocks(table, output, slots, counts, _padded):
    for place, slot in enumerate(slots.tolist()):
        used = int(counts[slot])
        output[place, :used] = table[slot, :used]


def map_tokens_to_cache(table, cells, slots, bounds, positions, block_size, is_enabled, padding):
    cells[:] = padding
    if is_enabled:
        for _, slot, span in _requests(slots, bounds):
            blocks, within = positions[span] // block_size, positions[span] % block_size
            cells[span] = table[slot].long()[blocks] * block_size + within


def take_prompt_tokens(inputs, _following, slots, bounds, tokens, prompt_lengths, computed):
    for _, slot, span in _requests(slots, bounds):
        if (first := int(computed[slot])) < prompt_lengths[slot]:
            inputs[span] = tokens[slot].narrow(0, first, _length(span))


def number_tokens(slots, bounds, computed, positions, lengths):
    lengths[:] = 0
    for place, slot, span in _requests(slots, bounds):
        first = int(computed[slot])
        lengths[place] = first + _length(span)
        positions[span] = torch.arange(first, first + _length(span))


def take_sampled_tokens(inputs, slots, sampled, bounds, lengths, prompt_lengths, *_drafts):
    """Returns the tokens whose logits are wanted."""
    lasts = []
    for place, slot, span in _requests(slots, bounds):
        lasts.append(span.stop - 1)
        if lengths[place] > prompt_lengths[slot]:
            inputs[lasts[-1]] = int(sampled[slot])
    return torch.tensor(lasts)


def record_step(slots, computed, latest, _histogram, sampled, sampled_counts, rejected, bounds, tokens, totals):
    steps = [0] * len(slots) if bounds is None else bounds.diff().tolist()
    for place, slot in enumerate(slots.tolist()):
        if slot >= 0:
            computed[slot] += steps[place] - int(rejected[place])
            for token in sampled[place, : int(sampled_counts[place])].tolist():
                latest[slot], tokens[slot, int(totals[slot])] = token, token
                totals[slot] += 1


def store_in_cache(keys, values, key_cache, value_cache, cells, *_, **_scales):
    """A cache is (block, head, position, feature)."""
    for token, cell in enumerate(cells.tolist()):
        if cell >= 0:
            block, position = divmod(cell, key_cache.shape[2])
            key_cache[block, :, position], value_cache[block, :, position] = keys[token], values[token]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    block_size, group = key_cache.shape[2], query.shape[1] // key_cache.shape[1]
    for place, length, span in _requests(seq_lens, query_start_loc):
        past = torch.arange(length)
        cells = block_table[place].long()[past // block_size], slice(None), past % block_size
        keys, values = (cache[cells].repeat_interleave(group, 1) for cache in (key_cache, value_cache))
        scores = torch.einsum("qhf,khf->hqk", query[span], keys) * scale
        scores.masked_fill_(past > past[length - _length(span) :, None], -torch.inf)
        output[span] = torch.einsum("hqk,khf->qhf", scores.softmax(-1), values)


KERNELS = {
    "gather_block_table_cpu": gather_blocks,
    "compute_slot_mapping_cpu": map_tokens_to_cache,
    "prepare_prefill_inputs_cpu": take_prompt_tokens,
    "prepare_pos_seq_lens_cpu": number_tokens,
    "combine_sampled_and_draft_tokens_cpu": take_sampled_tokens,
    "post_update_cpu": record_step,
    "gumbel_sample_cpu": lambda logits, *_: logits.argmax(-1),
    "cpu_attn_get_scheduler_metadata": lambda **_: torch.empty(0),
    "cpu_attn_reshape_and_cache": store_in_cache,
    "cpu_attention_with_kv_cache": attend,
}


def register():
    from vllm import _cpu_ops, platforms
    from vllm.platforms.cpu import CpuPlatform

    vars(_cpu_ops).update(KERNELS)
    # On an unknown processor vLLM takes a model runner that does without Triton.
    CpuPlatform.get_cpu_architecture = staticmethod(lambda: platforms.CpuArchEnum.OTHER)
    for unused in ("init_cpu_memory_env", "gelu_new"):
        setattr(torch.ops._C, unused, lambda *_: None)
