// The small operations between matrix products. `../fused.py` has their shapes and twins.
#include "simd.h"

#define WORTH_THREADS 8192  // floats

// Adds `update`, unless that is NULL, to `hidden` in place. `normed` may be `update`.
// With a bias it is a LayerNorm, and without an RMSNorm.
void add_norm(float *hidden, const float *update, const float *weight, const float *bias, float *normed, i64 tokens,
              i64 width, double epsilon) {
#pragma omp parallel for if (tokens * width > WORTH_THREADS)
    for (i64 token = 0; token < tokens; token++) {
        i64 row = token * width;
        floats sum = {0};
        for (i64 i = 0; i < width; i += LANES) {
            floats x = load(hidden + row + i, width - i);
            if (update) store(hidden + row + i, x += load(update + row + i, width - i), width - i);
            sum += x;
        }
        float mean = bias ? sum_of(sum) / width : 0, squares = 0;
#pragma omp simd reduction(+ : squares)
        for (i64 i = 0; i < width; i++) squares += (hidden[row + i] - mean) * (hidden[row + i] - mean);
        float scale = 1 / sqrtf(squares / width + (float)epsilon);
        for (i64 i = 0; i < width; i += LANES) {
            floats x = (load(hidden + row + i, width - i) - mean) * scale * load(weight + i, width - i);
            if (bias) x += load(bias + i, width - i);
            store(normed + row + i, x, width - i);
        }
    }
}

void swiglu(const float *gate_up, float *out, i64 tokens, i64 inner) {
#pragma omp parallel for if (tokens * inner > WORTH_THREADS)
    for (i64 token = 0; token < tokens; token++)
        for (i64 i = 0; i < inner; i += LANES) {
            const float *row = gate_up + 2 * token * inner;
            floats gate = load(row + i, inner - i), up = load(row + inner + i, inner - i);
            store(out + token * inner + i, gated(gate, gate) * up, inner - i);
        }
}

void norm_heads(float *qkv, const float *weight, i64 tokens, i64 all_heads, i64 head_dim, i64 heads, double epsilon) {
#pragma omp parallel for if (tokens * heads * head_dim > WORTH_THREADS)
    for (i64 token = 0; token < tokens; token++)
        for (i64 head = 0; head < heads; head++) {
            float *x = qkv + (token * all_heads + head) * head_dim, squares = 0;
#pragma omp simd reduction(+ : squares)
            for (i64 i = 0; i < head_dim; i++) squares += x[i] * x[i];
            float scale = 1 / sqrtf(squares / head_dim + (float)epsilon);
#pragma omp simd
            for (i64 i = 0; i < head_dim; i++) x[i] *= scale * weight[head * head_dim + i];
        }
}

// Turns queries and keys in place.
void rotate_and_store(float *qkv, const float *rotary, float *pool, const i64 *pages, i64 tokens, i64 heads,
                      i64 kv_heads, i64 head_dim, i64 turned) {
    for (i64 token = 0; token < tokens; token++) {
        float *row = qkv + token * (heads + 2 * kv_heads) * head_dim;
        const float *cos = rotary + 2 * token * turned, *signed_sin = cos + turned;
        for (float *x = row; x < row + (heads + kv_heads) * head_dim; x += head_dim)
#pragma omp simd
            for (i64 low = 0; low < turned / 2; low++) {
                i64 high = low + turned / 2;
                float a = x[low], b = x[high];
                x[low] = a * cos[low] + b * signed_sin[low], x[high] = b * cos[high] + a * signed_sin[high];
            }
        i64 page = 2 * kv_heads * head_dim;
        memcpy(pool + pages[token] * page, row + heads * head_dim, page * sizeof(float));
    }
}
