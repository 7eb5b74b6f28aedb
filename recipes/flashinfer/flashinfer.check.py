"""Compare FlashInfer's attention with torch's. If the wheel lacks this kernel, FlashInfer compiles it first."""

import sys

import torch

if not torch.cuda.is_available():
    print("torch finds no GPU")
    sys.exit(77)

import flashinfer

torch.manual_seed(0)
tokens, heads, size = 256, 4, 128
query, key, value = torch.randn(3, tokens, heads, size, device="cuda", dtype=torch.float16)
starts = torch.tensor([0, tokens], device="cuda", dtype=torch.int32)
attention = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(torch.empty(128 << 20, device="cuda", dtype=torch.uint8))
attention.plan(starts, starts, heads, heads, size, causal=True)
result = attention.run(query, key, value)
by_head = [tensor.transpose(0, 1).float() for tensor in (query, key, value)]
expected = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(0, 1)
torch.testing.assert_close(result.float(), expected, atol=1e-2, rtol=1e-2)
