"""The groups of kernels that users choose from. compile_kernels.py imports this too, outside of buildkit."""

from __future__ import annotations

import re

# Patterns for the names of FlashInfer's functions that describe modules. A function belongs to the first that matches.
GROUPS = {
    "mla": "_mla_module",
    "sinks": "_sink_",
    "prefill": "_(single|batch)_prefill_module|_fmha_cutlass_",
    "decode": "_(single|batch)_decode_module",
    "persistent": "_batch_attention_module",
    "xqa": "_xqa_",
    "activation": "_act_and_mul_",
    "cascade": "_cascade_",
    "norm": "gen_norm_module",
    "page": "_page_",
    "rope": "_rope_",
    "sampling": "_sampling_|gen_topk_module",
    "packbits": "gen_quantization_module",
    "mamba": "_selective_state_",
    "comm": "_comm_|_alltoall_",
    "moe": "moe|_hash_topk_",
    "gemm": "_gemm_|_mm_|fp[48]_quantization_",
    "other": "",
}
COMMON = ["activation", "cascade", "decode", "mla", "norm", "packbits", "page", "prefill", "rope", "sampling"]


def group_of(generator: str) -> str:
    return next(name for name, pattern in GROUPS.items() if re.search(pattern, generator))
