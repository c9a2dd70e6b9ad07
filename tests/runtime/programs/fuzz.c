/* Opens each bundle on standard input (a length, then the bytes), and runs those that it accepts
 * on a board that skips its streams. Every buffer has its exact size, for the sanitisers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tw_runtime.h"

#define LARGEST (1u << 22)

static uint32_t registers[TW_HW_REGISTER_BYTES];
static tw_arena arena;

static void require_inside(uint32_t base, uint32_t bytes) {
    assert(base >= arena.bus_address && (uint64_t)base - arena.bus_address + bytes <= arena.bytes);
}

static uint32_t get(void *context, uint32_t address) { return (void)context, registers[address]; }

static void set(void *context, uint32_t address, uint32_t value) {
    (void)context;
    registers[address] = value;
    if (address != TW_HW_CONTROL || value != TW_HW_CONTROL_START) return;
    require_inside(registers[TW_HW_CONST_BASE], registers[TW_HW_CONST_BYTES]);
    require_inside(registers[TW_HW_DATA_BASE], registers[TW_HW_DATA_BYTES]);
    assert((uint64_t)registers[TW_HW_STREAM_OFFSET] + registers[TW_HW_STREAM_BYTES] <=
           registers[TW_HW_CONST_BYTES]);
}

static void touch(void *context, void *start, size_t bytes) {
    (void)context;
    require_inside(arena.bus_address + (uint32_t)((char *)start - (char *)arena.start),
                   (uint32_t)bytes);
}

static int give_up(void *context, uint32_t attempt) { return (void)context, (void)attempt, 1; }

/* Noise, so that floats take odd values too. A buffer past LARGEST is left null, and refused. */
static void *buffer(size_t bytes) {
    unsigned char *data = bytes <= LARGEST ? malloc(bytes) : NULL;
    for (size_t n = 0; data && n < bytes; n++) data[n] = (unsigned char)rand();
    return data;
}

static int run(tw_model *model) {
    const tw_board board = {NULL, get, set, touch, touch, give_up};
    uint32_t sizes[TW_MAX_AXES];
    for (size_t n = 0; n < tw_axis_count(model); n++)
        sizes[n] = tw_axis_size(model, n) - (uint32_t)rand() % 8;
    if (tw_resize(model, sizes, tw_axis_count(model))) assert(*tw_error(model));
    size_t ins = tw_input_count(model), outs = tw_output_count(model);
    tw_input *inputs = malloc(ins * sizeof *inputs);
    tw_output *outputs = malloc(outs * sizeof *outputs);
    for (size_t n = 0; n < ins; n++) {
        tw_tensor tensor = tw_input_tensor(model, n);
        assert(strlen(tensor.name) < LARGEST && strlen(tensor.type_name));
        inputs[n] = (tw_input){buffer(tensor.bytes), tensor.bytes};
        /* NaN would end the run before its steps. With this bit clear, an exponent is not full. */
        unsigned char *data = (unsigned char *)inputs[n].data;
        for (size_t at = 3; data && tensor.type == TW_TYPE_FLOAT32 && at < tensor.bytes; at += 4)
            data[at] &= 0xfe;
    }
    for (size_t n = 0; n < outs; n++)
        outputs[n].data = buffer(outputs[n].bytes = tw_output_tensor(model, n).bytes);
    arena = (tw_arena){NULL, 1u << 20, tw_arena_bytes(model)};
    if (arena.bytes <= LARGEST) arena.start = malloc(arena.bytes);
    registers[TW_HW_IDENTITY] = model->root[TW_ROOT_IDENTITY];
    registers[TW_HW_STATUS] = TW_HW_STATUS_DONE;
    int ran = !tw_load(model, &board, arena) && !tw_run(model, inputs, ins, outputs, outs);
    for (size_t n = 0; n < ins; n++) free((void *)inputs[n].data);
    for (size_t n = 0; n < outs; n++) free(outputs[n].data);
    free(inputs), free(outputs), free(arena.start);
    return ran;
}

int main(void) {
    unsigned seen = 0, ran = 0;
    for (uint32_t bytes; fread(&bytes, sizeof bytes, 1, stdin); seen++) {
        void *bundle = malloc(bytes);
        tw_model model;
        if (tw_open(&model, bundle, fread(bundle, 1, bytes, stdin))) assert(*tw_error(&model));
        else ran += (unsigned)run(&model);
        free(bundle);
    }
    printf("%u %u\n", seen, ran);
    return 0;
}
