"""The groups of kernels that users choose from. compile_kernels.py imports this too, outside of buildkit."""

from __future__ import annotations

import re
from typing import NamedTuple


class Group(NamedTuple):
    generators: str
    """A pattern for the names of FlashInfer's functions that describe the group's modules."""
    parts: tuple[str, ...] = ()
    """The parts of the toolkit that their sources include or link."""


# A function belongs to the first group that matches.
GROUPS = {
    "mla": Group("_mla_module"),
    "sinks": Group("_sink_"),
    "prefill": Group("_(single|batch)_prefill_module|_fmha_cutlass_"),
    "decode": Group("_(single|batch)_decode_module"),
    "persistent": Group("_batch_attention_module"),
    "xqa": Group("_xqa_"),
    "activation": Group("_act_and_mul_"),
    "cascade": Group("_cascade_"),
    "norm": Group("gen_norm_module"),
    "page": Group("_page_"),
    "rope": Group("_rope_"),
    "sampling": Group("_sampling_|gen_topk_module", ("curand",)),
    "packbits": Group("gen_quantization_module"),
    "mamba": Group("_selective_state_"),
    "comm": Group("_comm_|_alltoall_", ("cublas", "curand")),
    "moe": Group("moe|_hash_topk_", ("cublas", "curand", "nvrtc")),
    "gemm": Group("_gemm_|_mm_|fp[48]_quantization_", ("cublas", "curand", "nvrtc")),
    "other": Group("", ("cublas", "curand")),
}
COMMON = ["activation", "cascade", "decode", "mla", "norm", "packbits", "page", "prefill", "rope", "sampling"]


def group_of(generator: str) -> str:
    return next(name for name, group in GROUPS.items() if re.search(group.generators, generator))
