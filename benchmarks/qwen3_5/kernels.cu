// ixformer's kernels for an NVIDIA GPU, in fp16. The stand-ins in torch take many launches where
// the card's library takes one, and a decode step's time is mostly its launches.
#include <cuda_fp16.h>

using i64 = long long;
constexpr int THREADS = 256, WARP = 32, X = 8;  // X: elements in 16 bytes.

template <bool is_max>
__device__ float over_block(float value) {
  __shared__ float of_warp[WARP];
  auto join = [](float a, float b) { return is_max ? fmaxf(a, b) : a + b; };
  for (int step = WARP / 2; step; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
  __syncthreads();
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / WARP; ++warp) value = join(value, of_warp[warp]);
  return value;
}

// One block a row. With a residual, x is added to that first, and the sum is normed.
__global__ void normed(half* x, half* residual, half* weight, half* out, i64 size, float epsilon) {
  i64 row = blockIdx.x * size;
  float squares = 0;
  for (i64 i = row + threadIdx.x; i < row + size; i += THREADS) {
    float value = residual ? residual[i] = __hadd(residual[i], x[i]) : x[i];
    squares += value * value;
  }
  float scale = rsqrtf(over_block<false>(squares) / size + epsilon);
  for (i64 i = threadIdx.x; i < size; i += THREADS)
    out[row + i] = float((residual ? residual : x)[row + i]) * scale * float(weight[i]);
}

__global__ void gated(half* x, half* out, i64 width, i64 total) {
  i64 i = i64(blockIdx.x) * THREADS + threadIdx.x, at = i + i / width * width;
  if (i < total) out[i] = float(x[at]) / (1 + expf(-float(x[at]))) * float(x[at + width]);
}

// One block a token, for its queries and then its keys.
__global__ void rope(i64* positions, half* q, half* k, half* table, i64 q_width, i64 k_width,
                     i64 size, i64 pairs) {
  half* angles = table + positions[blockIdx.x] * 2 * pairs;
  for (i64 i = threadIdx.x; i < (q_width + k_width) / size * pairs; i += THREADS) {
    i64 at = i / pairs * size + i % pairs;
    half* x = at < q_width ? q + blockIdx.x * q_width + at : k + blockIdx.x * k_width + at - q_width;
    float first = x[0], second = x[pairs], c = angles[i % pairs], s = angles[pairs + i % pairs];
    x[0] = first * c - second * s, x[pairs] = second * c + first * s;
  }
}

// One block a token. Keys are [block, head, size / X, slot, X]; values [block, head, size, slot].
__global__ void store(half* k, half* v, half* keys, half* values, int* places, i64 k_stride,
                      i64 v_stride, i64 width, i64 slots) {
  i64 block = places[blockIdx.x] / slots * width * slots, slot = places[blockIdx.x] % slots;
  for (i64 i = threadIdx.x; i < width; i += THREADS) {
    keys[block + (i / X * slots + slot) * X + i % X] = k[blockIdx.x * k_stride + i];
    values[block + i * slots + slot] = v[blockIdx.x * v_stride + i];
  }
}

// One block for each head of each sequence, with one KV head and blocks of 16 slots.
__global__ void paged(half* out, half* q, half* keys, half* values, int* tables, int* lengths,
                      i64 table_width, i64 size, float scale) {
  extern __shared__ float weights[];
  i64 row = (blockIdx.y * gridDim.x + blockIdx.x) * size;
  int *table = tables + blockIdx.y * table_width, length = lengths[blockIdx.y];
  float top = -INFINITY, total = 0;
  for (int at = threadIdx.x; at < length; at += blockDim.x) {
    half* key = keys + table[at / 16] * 16 * size + at % 16 * X;
    float score = 0;
    for (int i = 0; i < size; i += X) {
      uint4 ours = *(uint4*)(q + row + i), theirs = *(uint4*)(key + i * 16);
      for (int j = 0; j < X; ++j) score += float(((half*)&ours)[j]) * float(((half*)&theirs)[j]);
    }
    top = fmaxf(top, weights[at] = score * scale);
  }
  top = over_block<true>(top);
  for (int at = threadIdx.x; at < length; at += blockDim.x)
    total += weights[at] = expf(weights[at] - top);
  total = over_block<false>(total);
  // Four neighbouring threads share each column of the values.
  for (int i = threadIdx.x / 4; i < size; i += blockDim.x / 4) {
    float sum = 0;
    for (int at = threadIdx.x % 4 * X; at < length; at += 4 * X) {
      uint4 own = *(uint4*)(values + (table[at / 16] * size + i) * 16 + at % 16);
      for (int j = 0; j < X; ++j)
        if (at + j < length) sum += weights[at + j] * float(((half*)&own)[j]);
    }
    for (int step = 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 4 == 0) out[row + i] = sum / total;
  }
}

extern "C" {
void rms_norm(half* x, half* residual, half* weight, half* out, i64 rows, i64 size, float epsilon) {
  normed<<<rows, THREADS>>>(x, residual, weight, out, size, epsilon);
}

void silu_and_mul(half* x, half* out, i64 width, i64 total) {
  gated<<<(total + THREADS - 1) / THREADS, THREADS>>>(x, out, width, total);
}

void rotate(i64* positions, half* q, half* k, half* table, i64 tokens, i64 q_width, i64 k_width,
            i64 size, i64 pairs) {
  rope<<<tokens, THREADS>>>(positions, q, k, table, q_width, k_width, size, pairs);
}

void write_kv(half* k, half* v, half* keys, half* values, int* places, i64 tokens, i64 k_stride,
              i64 v_stride, i64 width, i64 slots) {
  store<<<tokens, THREADS>>>(k, v, keys, values, places, k_stride, v_stride, width, slots);
}

void attend(half* out, half* q, half* keys, half* values, int* tables, int* lengths, i64 count,
            i64 heads, i64 size, i64 table_width, float scale) {
  static auto allowed =
      cudaFuncSetAttribute(paged, cudaFuncAttributeMaxDynamicSharedMemorySize, 160 << 10);
  paged<<<dim3(heads, count), 1024, table_width * 16 * sizeof(float)>>>(
      out, q, keys, values, tables, lengths, table_width, size, scale);
}
}
