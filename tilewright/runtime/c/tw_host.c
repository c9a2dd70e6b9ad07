/* The host operators of classifiers. Integer results equal the Python runtime's in every byte.
 *
 * Each routine reads its input through any strides, and writes its output densely.
 */
#include "tw_internal.h"

enum { BYTE_VALUES = 256, SUM_BITS = 12 };

tw_cursor tw_start(const tw_model *model, const tw_view *view) {
    tw_cursor cursor = {view, view->constant, 0, {0}};
    if (!cursor.first) cursor.first = model->data + view->offset;
    return cursor;
}

const uint8_t *tw_next(tw_cursor *cursor) {
    const tw_view *view = cursor->view;
    const uint8_t *element = cursor->first + cursor->offset;
    for (uint32_t axis = view->rank; axis--;) {
        cursor->offset += view->strides[axis];
        if (++cursor->index[axis] < view->shape[axis]) break;
        cursor->offset -= view->strides[axis] * view->shape[axis];
        cursor->index[axis] = 0;
    }
    return element;
}

/* Inner axes that lie side by side become one element. */
tw_view tw_runs(const tw_view *view) {
    tw_view runs = *view;
    while (runs.rank &&
           (runs.shape[runs.rank - 1] == 1 || runs.strides[runs.rank - 1] == runs.element_bytes))
        runs.element_bytes *= runs.shape[--runs.rank];
    return runs;
}

void tw_gather(const tw_model *model, const tw_view *view, uint8_t *dense) {
    const tw_view runs = tw_runs(view);
    tw_cursor from = tw_start(model, &runs);
    for (uint32_t at = 0; at < tw_view_bytes(view); at += runs.element_bytes)
        memmove(dense + at, tw_next(&from), runs.element_bytes);
}

static bool is_byte(const tw_view *view) {
    return view->type == TW_TYPE_INT8 || view->type == TW_TYPE_UINT8;
}

/* Whether it is an integer of one or two bytes. */
static bool is_narrow(const tw_view *view) {
    return is_byte(view) || view->type == TW_TYPE_INT16 || view->type == TW_TYPE_UINT16;
}

static int32_t lowest(const tw_view *view) {
    return view->type == TW_TYPE_INT8 ? INT8_MIN : view->type == TW_TYPE_INT16 ? INT16_MIN : 0;
}

/* The bits of a narrow integer. */
static uint32_t next_pattern(tw_cursor *cursor) {
    const uint8_t *bytes = tw_next(cursor);
    return cursor->view->element_bytes == 1 ? bytes[0] : bytes[0] | (uint32_t)bytes[1] << 8;
}

/* A narrow integer, or an int32. */
static int32_t next_number(tw_cursor *cursor) {
    if (cursor->view->type == TW_TYPE_INT32) {
        int32_t word;
        memcpy(&word, tw_next(cursor), sizeof word);
        return word;
    }
    const int32_t sign = -lowest(cursor->view);
    return ((int32_t)next_pattern(cursor) ^ sign) - sign;
}

static float float_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* Saturate to an integer of one or two bytes, and give the next element's address. */
static uint8_t *store(const tw_view *view, uint8_t *out, int64_t value) {
    value = clamp(value, lowest(view), lowest(view) + (INT64_C(1) << 8 * view->element_bytes) - 1);
    memcpy(out, &value, view->element_bytes);
    return out + view->element_bytes;
}

static void look_up(const tw_step *step, tw_cursor in, uint8_t *out) {
    uint32_t bytes = step->output.element_bytes;
    for (uint32_t n = 0; n < step->input.count; n++, out += bytes)
        memcpy(out, step->parameters.data + next_pattern(&in) * bytes, bytes);
}

static int64_t saturate(int64_t value) { return clamp(value, INT32_MIN, INT32_MAX); }

/* Of two 32-bit fractions, with ties up. */
static int64_t product(int64_t a, int64_t b) {
    return saturate((a * b + (INT64_C(1) << 30)) >> 31);
}

static int64_t shift_rounding(int64_t positive, int shift) {
    return (positive + (INT64_C(1) << shift >> 1)) >> shift;
}

/* 1 / total = result / 2^(31 + *exponent), by three of Newton's steps from 48/17 - 32/17 x. */
static int64_t reciprocal(uint32_t total, int *exponent) {
    for (*exponent = 31; !(total >> 31); total <<= 1) --*exponent;
    const int64_t half = total >> 1, one = INT64_C(1) << 29;
    int64_t estimate = (48 * one + 8) / 17 + product(half, -((32 * one + 8) / 17));
    for (int n = 0; n < 3; n++)
        estimate += saturate(4 * product(estimate, one - product(half, estimate)));
    return saturate(2 * estimate);
}

/* The parameters hold the exponential of each distance from the largest input. */
static void softmax(const tw_step *step, tw_cursor in, uint8_t *out) {
    const tw_view *x = &step->input, *y = &step->output;
    const uint32_t length = x->shape[x->rank - 1];
    for (uint32_t done = 0; done < x->count; done += length) {
        tw_cursor scan = in, sum = in;
        int32_t largest = INT8_MIN;
        for (uint32_t n = 0; n < length; n++)
            largest = (int32_t)clamp(next_number(&scan), largest, INT32_MAX);
        int64_t total = 0;
        for (uint32_t n = 0; n < length; n++)
            total += shift_rounding(tw_word(step->parameters, (uint8_t)(largest - next_number(&sum))),
                                    SUM_BITS);
        int exponent;
        int64_t inverse = reciprocal((uint32_t)clamp(total, 1, UINT32_MAX), &exponent);
        int shift = exponent + SUM_BITS - 8 * (int)y->element_bytes;
        for (uint32_t n = 0; n < length; n++) {
            int64_t power = tw_word(step->parameters, (uint8_t)(largest - next_number(&in)));
            out = store(y, out, shift_rounding(product(power, inverse), shift) + lowest(y));
        }
    }
}

/* Taylor's series at x / 1024, then ten squarings: right to a float's precision, without libm. */
static float exponential(float x) {
    double small = (x < -104 ? -104 : x > 88 ? 88 : x) / 1024.0, sum = 1;
    for (int n = 8; n; n--) sum = 1 + sum * small / n;
    for (int n = 0; n < 10; n++) sum *= sum;
    return (float)sum;
}

/* Of a number from 1 up: halvings, then the series of 2 atanh((x - 1) / (x + 1)). */
static double logarithm(double x) {
    double halvings = 0, sum = 0;
    for (; x >= 2; x /= 2) halvings++;
    const double ratio = (x - 1) / (x + 1);
    for (int n = 19; n > 0; n -= 2) sum = 2.0 / n + sum * ratio * ratio;
    return halvings * 0.6931471805599453 + ratio * sum;
}

/* And its logarithm, which has no beta. */
static void float_softmax(const tw_step *step, tw_cursor in, uint8_t *out) {
    const uint32_t length = step->input.shape[step->input.rank - 1];
    const bool as_log = step->routine == TW_KIND_LOG_SOFTMAX;
    const float beta = as_log ? 1 : float_at(step->parameters.data);
    for (uint32_t done = 0; done < step->input.count; done += length) {
        tw_cursor scan = in, sum = in;
        float largest = float_at(tw_next(&scan));
        for (uint32_t n = 1; n < length; n++) {
            float value = float_at(tw_next(&scan));
            if (value > largest) largest = value;
        }
        double total = 0;
        for (uint32_t n = 0; n < length; n++)
            total += exponential((float_at(tw_next(&sum)) - largest) * beta);
        const double log_total = as_log ? logarithm(total) : 0;
        for (uint32_t n = 0; n < length; n++, out += sizeof(float)) {
            float below = (float_at(tw_next(&in)) - largest) * beta;
            float share = (float)(as_log ? below - log_total : exponential(below) / total);
            memcpy(out, &share, sizeof share);
        }
    }
}

/* The parameters hold the scale and the zero point. NaN gives the lowest number. */
static void quantise(const tw_step *step, tw_cursor in, uint8_t *out) {
    const float scale = float_at(step->parameters.data), far = 65536;
    int32_t zero;
    memcpy(&zero, step->parameters.data + sizeof scale, sizeof zero);
    for (uint32_t n = 0; n < step->input.count; n++) {
        float steps = float_at(tw_next(&in)) / scale;
        steps = steps > far ? far : steps > -far ? steps : -far;
        int32_t whole = (int32_t)steps;
        float rest = 2 * (steps - (float)whole);
        bool tie_stays = step->routine == TW_ROUTINE_QUANTISE_EVEN && whole % 2 == 0;
        if (!tie_stays || (rest != 1 && rest != -1)) whole += (int32_t)rest;
        out = store(&step->output, out, (int64_t)whole + zero);
    }
}

/* Of 16 or 32 bits, too many for a table. The product rounds to float64 first, as in Python. */
static void dequantise(const tw_step *step, tw_cursor in, uint8_t *out) {
    double scale;
    int64_t zero;
    tw_read_quant(&step->input, &scale, &zero);
    for (uint32_t n = 0; n < step->input.count; n++, out += sizeof(float)) {
        float real = (float)((next_number(&in) - (double)zero) * scale);
        memcpy(out, &real, sizeof real);
    }
}

/* Along the last axis. The first of equals wins, and so does the first NaN. */
static void search(const tw_step *step, tw_cursor in, uint8_t *out) {
    const tw_view *x = in.view;
    const float sign = step->routine == TW_ROUTINE_ARG_MAX ? 1.0f : -1.0f;
    for (uint32_t done = 0; done < step->output.count; done++) {
        uint64_t found = 0;
        float best = 0;
        for (uint32_t n = 0; n < x->shape[x->rank - 1]; n++) {
            float value = sign * (is_narrow(x) ? (float)next_number(&in) : float_at(tw_next(&in)));
            if (!n || (best == best && !(value <= best))) best = value, found = n;
        }
        memcpy(out + done * step->output.element_bytes, &found, step->output.element_bytes);
    }
}

/* A sum over its count, times m / 2^shift. As in LiteRT, the count divides the multiplier. */
static int64_t scaled_mean(int64_t sum, int64_t count, int64_t m, int shift) {
    int extra = 0;
    while (count >> (extra + 1) && shift + extra < 62) extra++;
    m = (m << extra) / count, shift += extra - 31;
    const int left = shift < 0 ? -shift : 0;
    const int64_t far = INT64_C(1) << (61 - left);
    const int64_t wide = clamp(sum, -far, far) * (INT64_C(1) << left);
    const int64_t high = (wide >> 31) * m + (((wide & INT32_MAX) * m + (INT64_C(1) << 30)) >> 31);
    return high < 0 ? -shift_rounding(-high, shift + left) : shift_rounding(high, shift + left);
}

static uint32_t role(const tw_step *step, uint32_t axis) {
    return tw_word(step->parameters, TW_MEAN_ROLES + axis);
}

/* Of the elements that all its masks flag. */
static void mean(const tw_model *model, const tw_step *step, uint8_t *out) {
    tw_view kept = step->input, summed = step->input;
    for (uint32_t axis = 0; axis < kept.rank; axis++)
        (role(step, axis) ? &kept : &summed)->shape[axis] = 1;
    double scale;
    int64_t zero, result_zero;
    tw_read_quant(&step->input, &scale, &zero);
    tw_read_quant(&step->output, &scale, &result_zero);
    tw_cursor results = tw_start(model, &kept);
    for (uint32_t done = 0; done < step->output.count; done++) {
        tw_cursor in = {&summed, tw_next(&results), 0, {0}};
        int64_t sum = 0, count = 0;
        for (uint32_t n = 0; n < step->input.count / step->output.count; n++) {
            bool counts = true;
            for (uint32_t axis = 0; axis < summed.rank; axis++)
                if (role(step, axis) > TW_MEAN_WHOLE)
                    counts = counts && model->data[step->masks[axis] + in.index[axis]];
            const int64_t number = next_number(&in) - clamp(zero, INT16_MIN, UINT16_MAX);
            if (counts) sum += number, count++;
        }
        sum = scaled_mean(sum, count ? count : 1, tw_word(step->parameters, 0),
                          (int)tw_word(step->parameters, 1));
        out = store(&step->output, out, sum + clamp(result_zero, INT16_MIN, UINT16_MAX));
    }
}

static bool is_permutation(tw_blob axes, uint32_t rank) {
    uint32_t seen = 0;
    for (uint32_t n = 0; n < rank; n++)
        if (tw_word(axes, n) < rank) seen |= 1u << tw_word(axes, n);
    return axes.bytes == 4 * rank && seen == (1u << rank) - 1;
}

/* Fractions, of which the first is 1. A sum of them is then large enough to shift by. */
static bool are_exponentials(tw_blob table) {
    for (uint32_t n = 0; n < BYTE_VALUES; n++)
        if (tw_word(table, n) > INT32_MAX) return false;
    return table.bytes == 4 * BYTE_VALUES && tw_word(table, 0) == INT32_MAX;
}

bool tw_host_step_is_safe(const tw_step *step) {
    const tw_view *x = &step->input, *y = &step->output;
    const uint32_t bytes = step->parameters.bytes, axis = tw_word(step->parameters, 0);
    const bool same_count = x->count == y->count, is_float = x->type == TW_TYPE_FLOAT32;
    switch (step->routine) {
    case TW_ROUTINE_TABLE:
        return same_count && is_narrow(x) && bytes == y->element_bytes << 8 * x->element_bytes;
    case TW_ROUTINE_SOFTMAX:
        return same_count && x->rank && is_byte(x) && (is_byte(y) || y->type == TW_TYPE_INT16) &&
               are_exponentials(step->parameters);
    case TW_ROUTINE_FLOAT_SOFTMAX:
        return same_count && x->rank && is_float && y->type == x->type && bytes == 4;
    case TW_KIND_LOG_SOFTMAX: return same_count && x->rank && is_float && y->type == x->type;
    case TW_KIND_DEQUANTIZE:
        return same_count && (is_narrow(x) || x->type == TW_TYPE_INT32) &&
               x->quant.bytes == TW_QUANT_BYTES && y->type == TW_TYPE_FLOAT32;
    case TW_ROUTINE_QUANTISE:
    case TW_ROUTINE_QUANTISE_EVEN:
        return same_count && is_float && is_narrow(y) && bytes == 8 &&
               float_at(step->parameters.data) > 0;
    case TW_ROUTINE_TRANSPOSE:
        return same_count && y->type == x->type && is_permutation(step->parameters, x->rank);
    case TW_ROUTINE_ARG_MAX:
    case TW_ROUTINE_ARG_MIN:
        return (is_narrow(x) || is_float) && bytes == 4 && axis < x->rank &&
               x->count / x->shape[axis] == y->count;
    case TW_ROUTINE_MEAN:
        return is_narrow(x) && is_narrow(y) && bytes == 4 * (TW_MEAN_ROLES + x->rank) &&
               tw_word(step->parameters, 0) <= INT32_MAX && tw_word(step->parameters, 1) <= 62;
    default: return false;
    }
}

/* The input, with its axes in the order in which the routine visits them. */
static tw_view reordered(const tw_step *step) {
    const bool searches =
        step->routine == TW_ROUTINE_ARG_MAX || step->routine == TW_ROUTINE_ARG_MIN;
    const uint32_t searched = tw_word(step->parameters, 0);
    tw_view view = step->input;
    for (uint32_t n = 0; n < view.rank; n++) {
        uint32_t axis = n;
        if (step->routine == TW_ROUTINE_TRANSPOSE) axis = tw_word(step->parameters, n);
        if (searches) axis = n == view.rank - 1 ? searched : n + (n >= searched);
        view.shape[n] = step->input.shape[axis];
        view.strides[n] = step->input.strides[axis];
    }
    return view;
}

void tw_host_step(const tw_model *model, const tw_step *step) {
    const tw_view input = reordered(step);
    const tw_cursor in = tw_start(model, &input);
    uint8_t *out = model->data + step->output.offset;
    switch (step->routine) {
    case TW_ROUTINE_TABLE: look_up(step, in, out); break;
    case TW_ROUTINE_SOFTMAX: softmax(step, in, out); break;
    case TW_ROUTINE_FLOAT_SOFTMAX:
    case TW_KIND_LOG_SOFTMAX: float_softmax(step, in, out); break;
    case TW_KIND_DEQUANTIZE: dequantise(step, in, out); break;
    case TW_ROUTINE_QUANTISE:
    case TW_ROUTINE_QUANTISE_EVEN: quantise(step, in, out); break;
    case TW_ROUTINE_TRANSPOSE: tw_gather(model, &input, out); break;
    case TW_ROUTINE_ARG_MAX:
    case TW_ROUTINE_ARG_MIN: search(step, in, out); break;
    case TW_ROUTINE_MEAN: mean(model, step, out); break;
    }
}
