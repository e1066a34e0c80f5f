"""What others measured on the BI-V100: wudixzy/competition, dylanyunlon/project_6, MuWinds/coffin
and MuWinds/corex-torch. The programs are ours, written from their descriptions.
"""

_PAGED = (
    "ix.vllm_single_query_cached_kv_attention(h(1, 4, 256), h(1, 4, 256), h(512, 1, 32, 16, 8), "
    "h(512, 1, 256, 16), i(4), 1.0, i(1, 512), torch.tensor([{}]), 16, 0)"
)
_ONLINE = "(x := f({}, 512)).sub_(x.amax(1, keepdim=True)).exp_().sum(1)"

# Milliseconds, in a loop of nothing else. The all-reduces have IPC unless they are torch's.
OPERATIONS = {
    "h(1024).add_(1)": 0.00575,
    "h(65536).add_(1)": 0.00833,
    "h(1048576).add_(1)": 0.01347,
    "h(1, 1).sigmoid() * h(1, 2048) + h(1, 2048)": 0.017842,
    "(h(8, 2048) * h(8, 1)).sum(0)": 0.027458,
    "ix.silu_and_mul(h(8, 256), h(8, 128))": 0.010454,
    "h(1, 256).float().topk(8).values.softmax(-1).half()": 0.057203,
    "h(1, 151936).argmax(-1)": 0.047726,
    "F.linear(h(1, 2048), h(257, 2048))": 0.113669,
    "F.linear(h(1, 2048), h(1024, 2048))": 0.1218,
    "F.linear(h(1, 2048), h(2048, 2048))": 0.130149,
    "F.linear(h(1, 2048), h(3088, 2048))": 0.133517,
    "F.linear(h(1, 2048), h(3852, 2048))": 0.1652,
    "F.linear(h(1, 2048), h(37984, 2048))": 1.7301,
    "F.linear(h(1, 2048), h(151936, 2048))": 6.4812,
    "F.linear(h(1, 768), h(2048, 768))": 0.0581,
    "F.linear(h(1, 1024), h(2048, 1024))": 0.07234,
    "F.linear(h(1, 1536), h(2048, 1536))": 0.107,
    "F.linear(h(64, 2048), h(3072, 2048))": 0.0683,
    "F.linear(h(64, 2048), h(257, 2048))": 0.103564,
    "F.linear(h(8, 4096), h(88064, 4096))": 0.96,  # The difference of two reports.
    "ix.linear(h(1, 2048), h(3072, 2048))": 0.02616,
    "tuple(ix.linear(h(1, 2048), h(n, 2048)) for n in (2048, 512, 512))": 0.049838,
    "ix.linear(h(1, 1024), h(2048, 1024))": 0.0153,
    "ix.linear(h(64, 2048), h(3072, 2048))": 0.064861,
    "torch.bmm(h(8, 2048, 128), h(8, 128, 1))": 0.053722,
    "h(256, 4096) @ h(4096, 11008)": 0.58,
    "h(2048, 2560) @ h(2560, 18432)": 4.28,
    "h(2046, 2560) @ h(2560, 18432)": 3.72,
    "h(2047, 2560) @ h(2560, 18432)": 75.5,
    "h(4096, 2560) @ h(2560, 18432)": 8.52,
    "h(2048, 9216) @ h(9216, 2560)": 2.16,
    "h(2047, 9216) @ h(9216, 2560)": 37.9,
    "h(2048, 4096) @ h(4096, 2560)": 0.89,
    "F.linear(h(2048, 5120), h(11008, 5120))": 8.7,
    "F.linear(f(2048, 5120), f(11008, 5120))": 18.3,
    "h(256, 256, 2048)[i(8)], h(256, 2048, 128)[i(8)]": 0.1951,
    "h(256, 256, 2048).index_select(0, i(8)), h(256, 2048, 128).index_select(0, i(8))": 0.2681,
    "f(1, 6, 1, 256) @ f(1, 1, 256, 65536)": 2.141,
    "f(1, 6, 1, 256) @ f(1, 1, 256, 100000)": 2.633,
    "f(1, 6, 1, 65536) @ f(1, 1, 65536, 256)": 2.305,
    "f(1, 6, 1, 100000) @ f(1, 1, 100000, 256)": 3.519,
    "f(6, 65536).softmax(-1)": 0.073,
    "f(6, 100000).softmax(-1)": 0.103,
    "f(64, 1024).softmax(-1)": 0.015,
    _ONLINE.format(2736): 0.2313,
    _ONLINE.format(49152): 3.9001,
    _PAGED.format(256): 0.034,
    _PAGED.format(1024): 0.059,
    _PAGED.format(4096): 0.169,
    _PAGED.format(8192): 0.272,
    "f(1 << 18).copy_(f(1 << 18))": 0.014,
    "f(1 << 26).copy_(f(1 << 26))": 0.901,
    "f(3333333) + f(3333333)": 0.1004,
    "torch.empty(256).to('cuda', non_blocking=True)": 0.0073,
    "torch.empty(1 << 24).to('cuda')": 14.533,
    "dist.all_reduce(h(2048))": 0.227,
    "dist.all_reduce(h(65536))": 0.2556,
    "all_reduce(h(2048))": 0.0212,
    "all_reduce(h(8192))": 0.0282,
    "all_reduce(h(65536))": 0.0795,
    "all_reduce(h(8192, 2048))": 8.66,
    "dist.gather(h(1, 62080))": 8.52,
}
# Those whose estimate is off by more than a quarter, with the estimate over the measurement.
MISSED = {
    "(h(8, 2048) * h(8, 1)).sum(0)": 0.47,
    "F.linear(h(64, 2048), h(257, 2048))": 1.29,
    "F.linear(h(8, 4096), h(88064, 4096))": 3.76,
    "f(1, 6, 1, 256) @ f(1, 1, 256, 100000)": 1.27,
    "f(64, 1024).softmax(-1)": 0.63,
    "f(1 << 18).copy_(f(1 << 18))": 0.69,
}
