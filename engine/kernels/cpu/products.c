// Matrix products, `x @ weight.T + bias`, over weights that are packed as float16 or as 8-bit integers.
//
// A row's result depends on that row alone, so an answer does not depend on what shares its batch.
//
// Weights lie in panels of PANEL outputs: [panel][step][PANEL], where a step is one input in float16, and a
// cell of four inputs in 8 bits. Rows of x are copied to blocks: [block][step / LANES][row][LANES].
#include "simd.h"

#define PANEL (2 * LANES)
#define BAND 24  // the rows that a thread takes at once, when there are many
#define SPREAD (16 * LANES)  // the inputs that one Hadamard transform mixes

// The rows of a block: as many as have their sums in registers.
INLINE int block_rows(Format format) { return LANES == 16 ? 12 : format == INT8 && !VNNI ? 4 : 6; }

INLINE i64 steps_of(Format format, i64 inputs) {
    return format == INT8 ? CEIL_DIV(inputs, SPREAD) * SPREAD / 4 : CEIL_DIV(inputs, LANES) * LANES;
}

INLINE i64 step_bytes(Format format) { return PANEL * (format == INT8 ? 4 : 2); }

// A panel starts with three floats for each output: its bias, its scale, and the sum of its 8-bit weights.
INLINE i64 panel_bytes(Format format, i64 inputs) {
    return 3 * PANEL * 4 + steps_of(format, inputs) * step_bytes(format);
}

i64 packed_bytes(i64 outputs, i64 inputs, i64 in_8_bits) {
    return CEIL_DIV(outputs, PANEL) * panel_bytes(in_8_bits ? INT8 : FLOAT32, inputs);
}

// Applies a Hadamard transform to a row, and returns its largest magnitude. A transformer's rows have a few
// huge values, which would leave the rest only two or three bits. The transform shares them out. Done to the
// weights as well, it multiplies the product by SPREAD and changes nothing else.
INLINE float spread(const float *row, i64 inputs, floats *out) {
    floats peak = {0};
    for (i64 first = 0; first < inputs; first += SPREAD, out += 16) {
        floats x[16];
        UNROLL for (int i = 0; i < 16; i++) {
            x[i] = load(row + first + i * LANES, inputs - first - i * LANES);
            UNROLL for (int distance = 1; distance < LANES; distance *= 2)
                x[i] = x[i] * pick((lane_numbers() & distance) > 0, splat(-1), splat(1)) + partner(x[i], distance);
        }
        UNROLL for (int distance = 1; distance < 16; distance *= 2)
            UNROLL for (int i = 0; i < 16; i++)
                if (!(i & distance)) {
                    floats a = x[i], b = x[i + distance];
                    x[i] = a + b, x[i + distance] = a - b;
                }
        UNROLL for (int i = 0; i < 16; i++) peak = larger(peak, magnitude(out[i] = x[i]));
    }
    return largest_of(peak);
}

// Rounds four vectors to bytes. Lane i of the result is a cell with lane i of each.
INLINE ints to_cells(const floats *x, float factor) {
    ints cells = {0};
    UNROLL for (int i = 0; i < 4; i++) cells |= (rounded(x[i] * factor) & 0xff) << 8 * i;
    return cells;
}

// Returns the scale of the weights that it writes to `cells`, and their sum through `sum`.
static float quantise_weights(const float *row, i64 inputs, cell *cells, float *sum) {
    static __thread Scratch scratch;
    i64 vectors = steps_of(INT8, inputs) * 4 / LANES;
    floats *x = reserve(&scratch, vectors * sizeof(floats)), pairs = {0}, total = {0};
    float peak = spread(row, inputs, x);
    // Without VNNI two neighbours' products are added in 16 bits, so the pair must stay within 128.
    for (i64 i = 0; i < vectors && !VNNI; i += 2) pairs = larger(pairs, magnitude(x[i] + x[i + 1]));
    float scale = MAX(MAX(peak, largest_of(pairs)), 1e-30f) / 127, factor = 1 / scale;
    for (i64 i = 0; i < vectors; i++) total += to_floats(rounded(x[i] * factor));
    for (i64 i = 0; i < vectors / 4; i++) {
        ints four = to_cells(x + 4 * i, factor);
        for (int lane = 0; lane < LANES; lane++) cells[(i * LANES + lane) * PANEL] = four[lane];
    }
    *sum = sum_of(total);
    return scale / SPREAD;
}

// weight: [outputs, inputs]; bias: [outputs] or NULL. Returns 0 if float16 would change a weight.
i64 pack(const float *weight, const float *bias, i64 outputs, i64 inputs, i64 in_8_bits, char *packed) {
    i64 bytes = panel_bytes(in_8_bits ? INT8 : FLOAT32, inputs), fits = 1;
#pragma omp parallel for reduction(& : fits)
    for (i64 panel = 0; panel < CEIL_DIV(outputs, PANEL); panel++) {
        float *head = memset(packed + panel * bytes, 0, bytes), *body = head + 3 * PANEL;
        for (i64 i = 0, output = panel * PANEL; i < PANEL && output < outputs; i++, output++) {
            const float *row = weight + output * inputs;
            head[i] = bias ? bias[output] : 0;
            if (in_8_bits) head[PANEL + i] = quantise_weights(row, inputs, (cell *)body + i, head + 2 * PANEL + i);
            else for (i64 step = 0; step < inputs; step++) {
                uint16_t half = ((uint16_t *)body)[step * PANEL + i] = _cvtss_sh(row[step], 0);
                fits &= fabsf(_cvtsh_ss(half) - row[step]) <= 0x1p-24f;  // float16's smallest step
            }
        }
    }
    return fits;
}

// Copies a row to its place in a block. In 8 bits it returns the row's scale, and 128 stands for zero.
INLINE float stage_row(Format format, const float *row, i64 inputs, ints *to) {
    static __thread Scratch scratch;
    i64 vectors = steps_of(format, inputs) / LANES, stride = block_rows(format);
    if (format == FLOAT32) {
        for (i64 i = 0; i < vectors; i++) to[i * stride] = (ints)load(row + i * LANES, inputs - i * LANES);
        return 1;
    }
    floats *x = reserve(&scratch, 4 * vectors * sizeof(floats));
    float scale = MAX(spread(row, inputs, x), 1e-30f) / 127;
    for (i64 i = 0; i < vectors; i++) to[i * stride] = to_cells(x + 4 * i, 1 / scale) ^ (int32_t)0x80808080;
    return scale;
}

typedef struct {
    const cell *block;
    const float *scales;  // of the block's rows
    const char *panel;
    const char *upcoming;  // weights to fetch from memory meanwhile, a cache line at each step
    float *out;
    i64 steps, out_stride, columns, gelu;
} Tile;

// Multiplies one block by one panel. `format` and `rows` are constants, so that the sums stay in registers.
INLINE void multiply_tile(Format format, int rows, const Tile *tile) {
    ints sums[12][2] = {0};
    const floats *head = (const floats *)tile->panel;
    const char *weights = (const char *)(head + 6), *upcoming = tile->upcoming;
    const cell *x = tile->block;
    for (i64 left = tile->steps / LANES; left; left--, x += (block_rows(format) - 1) * LANES) {
        _Pragma("GCC unroll 4") for (int step = 0; step < LANES; step++, x++, weights += step_bytes(format)) {
            __builtin_prefetch(upcoming += 64, 0, 2);
            ints w[2];
            UNROLL for (int half = 0; half < 2; half++)
                w[half] = format == INT8 ? ((const ints *)weights)[half]
                                         : (ints)load_halves((const uint16_t *)weights + half * LANES);
            UNROLL for (int row = 0; row < rows; row++)
                UNROLL for (int half = 0; half < 2; half++)
                    sums[row][half] = dot(format, sums[row][half], x[row * LANES], w[half]);
        }
    }
    ints totals[12][2];  // a copy, which a loop may index
    UNROLL for (int row = 0; row < rows; row++) totals[row][0] = sums[row][0], totals[row][1] = sums[row][1];
    _Pragma("GCC unroll 1") for (int row = 0; row < rows; row++)
        UNROLL for (int half = 0; half < 2; half++) {
            floats y = (floats)totals[row][half];
            if (format == INT8)
                y = to_floats(totals[row][half] - 128 * rounded(head[4 + half])) * head[2 + half] * tile->scales[row];
            y += head[half];
            if (tile->gelu) y = gated(y, y * (1.59576912f + 0.0713548163f * y * y));  // the tanh form
            store(tile->out + row * tile->out_stride + half * LANES, y, tile->columns - half * LANES);
        }
}

#define ROWS(count) \
    case count: return in_8_bits ? multiply_tile(INT8, count, tile) : multiply_tile(FLOAT32, count, tile);

static void multiply_rows(int in_8_bits, i64 rows, const Tile *tile) {
    switch (rows) {
        ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6)
#if LANES == 16
        ROWS(7) ROWS(8) ROWS(9) ROWS(10) ROWS(11) ROWS(12)
#endif
    }
}

// Mirrors `_Product` in bindings.py.
typedef struct {
    const char *packed;
    i64 outputs, inputs, in_8_bits, gelu;
} Product;

// Some rows of x in blocks, and after them their scales.
typedef struct {
    cell *cells;
    float *scales;
    i64 rows, steps, block_rows;
} Staged;

static Staged make_room(const Product *product, i64 rows, Scratch *scratch) {
    Format format = product->in_8_bits ? INT8 : FLOAT32;
    i64 steps = steps_of(format, product->inputs), each = block_rows(format), padded = CEIL_DIV(rows, each) * each;
    cell *cells = reserve(scratch, 4 * padded * (steps + 1));
    return (Staged){cells, (float *)(cells + padded * steps), rows, steps, each};
}

static void stage(const Product *product, const float *x, i64 row, const Staged *staged) {
    i64 within = row % staged->block_rows, inputs = product->inputs;
    ints *to = (ints *)(staged->cells + (row - within) * staged->steps) + within;
    staged->scales[row] = product->in_8_bits ? stage_row(INT8, x + row * inputs, inputs, to)
                                             : stage_row(FLOAT32, x + row * inputs, inputs, to);
}

static void multiply_panel(const Product *product, const Staged *staged, i64 panel, float *out) {
    i64 bytes = panel_bytes(product->in_8_bits ? INT8 : FLOAT32, product->inputs), fetched = 0;
    const char *own = product->packed + panel * bytes;
    for (i64 row = 0; row < staged->rows; row += staged->block_rows, fetched += 64 * staged->steps) {
        Tile tile = {
            .block = staged->cells + row * staged->steps,
            .scales = staged->scales + row,
            .panel = own,
            // A lone block looks ahead in its own panel. Several share the fetching of the next panel.
            .upcoming = staged->rows <= staged->block_rows ? own + 4096 : fetched < bytes ? own + bytes + fetched : own,
            .out = out + row * product->outputs + panel * PANEL,
            .steps = staged->steps,
            .out_stride = product->outputs,
            .columns = product->outputs - panel * PANEL,
            .gelu = product->gelu,
        };
        multiply_rows(product->in_8_bits, MIN(staged->block_rows, staged->rows - row), &tile);
    }
}

// All threads work on all rows, each with some of the panels, so that the weights are read once.
static void share_panels(const Product *product, const float *x, i64 rows, float *out) {
    static __thread Scratch scratch;
    Staged staged = make_room(product, rows, &scratch);
    if (rows == 1) stage(product, x, 0, &staged);
#pragma omp parallel
    {
        if (rows > 1) {
#pragma omp for
            for (i64 row = 0; row < rows; row++) stage(product, x, row, &staged);
        }
#pragma omp for schedule(guided) nowait
        for (i64 panel = 0; panel < CEIL_DIV(product->outputs, PANEL); panel++)
            multiply_panel(product, &staged, panel, out);
    }
}

static void multiply_alone(const Product *product, const float *x, i64 rows, float *out) {
    static __thread Scratch scratch;
    Staged staged = make_room(product, rows, &scratch);
    for (i64 row = 0; row < rows; row++) stage(product, x, row, &staged);
    for (i64 panel = 0; panel < CEIL_DIV(product->outputs, PANEL); panel++) multiply_panel(product, &staged, panel, out);
}

// Applies `first` to x, [rows, inputs], and then `second` unless that is NULL.
void multiply(const Product *first, const Product *second, const float *x, i64 rows, float *out) {
    static __thread Scratch scratch;  // for what lies between the two
    if (rows < 5 * BAND * omp_get_max_threads()) {
        float *between = second ? reserve(&scratch, 4 * rows * first->outputs) : out;
        share_panels(first, x, rows, between);
        if (second) share_panels(second, between, rows, out);
        return;
    }
    // With many rows each thread takes a band of them through both products, within its own cache.
#pragma omp parallel for schedule(dynamic)
    for (i64 row = 0; row < rows; row += BAND) {
        i64 count = MIN(BAND, rows - row);
        float *end = out + row * (second ? second : first)->outputs;
        float *between = second ? reserve(&scratch, 4 * count * first->outputs) : end;
        multiply_alone(first, x + row * first->inputs, count, between);
        if (second) multiply_alone(second, between, count, end);
    }
}
