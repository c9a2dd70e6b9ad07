/* Open axes: which elements of a stored size's tensors count, and the padding around them.
 *
 * It is part of tw_run.c, so that a build which lists the runtime's files needs no change.
 */

static tw_blob band_list(const tw_model *model, uint32_t field) {
    return tw_list(model, model->band[field]);
}

size_t tw_axis_count(const tw_model *model) { return tw_words(band_list(model, TW_BAND_NAMES)); }

const char *tw_axis_name(const tw_model *model, size_t index) {
    const char *name = tw_text(model, tw_word(band_list(model, TW_BAND_NAMES), index));
    return name ? name : "";
}

tw_blob tw_sizes(const tw_model *model, size_t axis) {
    return tw_list(model, tw_word(band_list(model, TW_BAND_SIZES), axis));
}

uint32_t tw_axis_size(const tw_model *model, size_t index) {
    return index < tw_axis_count(model) ? tw_word(tw_sizes(model, index), model->turns[index]) : 0;
}

/* Make the view that of the elements that count, and give their shape. */
static bool narrow(const tw_model *model, uint32_t frame, tw_view *view, uint32_t *shape) {
    const tw_blob spans = tw_list(model, frame);
    const tw_view whole = *view;
    uint32_t left[TW_MAX_RANK];
    for (uint32_t dim = 0; dim < whole.rank; dim++) left[dim] = whole.shape[dim], shape[dim] = 1;
    view->rank = 0, view->count = 1;
    for (uint32_t n = 0; n < tw_words(spans) && n < TW_MAX_SPANS; n++) {
        uint32_t span[TW_SPAN_WORDS];
        if (!tw_record(model, tw_word(spans, n), span, TW_SPAN_WORDS)) return false;
        const uint32_t dim = span[TW_SPAN_DIM], room = span[TW_SPAN_ROOM], axis = span[TW_SPAN_AXIS];
        if (dim >= whole.rank || !room || left[dim] % room || axis > tw_axis_count(model))
            return false;
        uint32_t start = 0, count = room;
        if (axis) {
            start = tw_word(tw_list(model, span[TW_SPAN_STARTS]), model->turns[axis - 1]);
            count = tw_word(tw_list(model, span[TW_SPAN_COUNTS]), model->turns[axis - 1]);
        }
        if (!count || start >= room || count > room - start) return false;
        const uint32_t stride = whole.strides[dim] * (left[dim] /= room);
        view->offset += start * stride;
        if (view->constant) view->constant += start * stride;
        shape[dim] *= count, view->count *= count;
        if (count == 1) continue;
        if (view->rank == TW_MAX_RANK) return false;
        view->shape[view->rank] = count, view->strides[view->rank++] = stride;
    }
    for (uint32_t dim = 0; dim < whole.rank; dim++)
        if (left[dim] != 1) return false;
    return true;
}

/* The host writes a tensor densely, whatever its strides are. */
static void make_dense(tw_view *view) {
    for (uint32_t dim = view->rank, stride = view->element_bytes; dim--; stride *= view->shape[dim])
        view->strides[dim] = stride;
}

bool tw_read_port(const tw_model *model, uint32_t field, size_t index, tw_port *port) {
    const uint32_t tensor = tw_word(tw_root_list(model, field), index);
    const bool is_input = field == TW_ROOT_INPUTS;
    if (!(is_input ? tw_read_written : tw_read_view)(model, tensor, &port->whole)) return false;
    if (is_input) make_dense(&port->whole);
    port->box = port->whole;
    memcpy(port->shape, port->whole.shape, sizeof port->shape);
    const tw_blob frames = band_list(model, is_input ? TW_BAND_INPUTS : TW_BAND_OUTPUTS);
    return !tw_axis_count(model) || narrow(model, tw_word(frames, index), &port->box, port->shape);
}

/* `values` gets the elements for inside the box and outside it. */
static bool read_mask(const tw_model *model, uint32_t index, tw_port *port, tw_blob *values) {
    uint32_t mask[TW_MASK_WORDS];
    if (!tw_record(model, tw_word(band_list(model, TW_BAND_MASKS), index), mask, TW_MASK_WORDS) ||
        !tw_read_written(model, mask[TW_MASK_TENSOR], &port->whole))
        return false;
    make_dense(&port->whole);
    port->box = port->whole;
    *values = tw_blob_at(model, mask[TW_MASK_VALUES]);
    return values->bytes == 2 * port->whole.element_bytes &&
           narrow(model, mask[TW_MASK_FRAME], &port->box, port->shape);
}

bool tw_frames_are_safe(const tw_model *model) {
    tw_port port;
    tw_blob values;
    bool safe = true;
    for (size_t n = 0; safe && n < tw_input_count(model); n++)
        safe = tw_read_port(model, TW_ROOT_INPUTS, n, &port);
    for (size_t n = 0; safe && n < tw_output_count(model); n++)
        safe = tw_read_port(model, TW_ROOT_OUTPUTS, n, &port);
    for (uint32_t n = 0; safe && n < tw_words(band_list(model, TW_BAND_MASKS)); n++)
        safe = read_mask(model, n, &port, &values);
    return safe;
}

/* Copy elements into a view. With a `step` of 0, they are all the same. */
static void scatter(const tw_model *model, tw_view view, const uint8_t *from, uint32_t step) {
    const uint32_t bytes = tw_view_bytes(&view);
    if (step) view = tw_runs(&view), step = view.element_bytes;
    tw_cursor to = tw_start(model, &view);
    for (uint32_t at = 0; at < bytes; at += view.element_bytes, from += step, tw_next(&to))
        memcpy(model->data + view.offset + to.offset, from, view.element_bytes);
}

void tw_write_input(const tw_model *model, const tw_port *port, const uint8_t *values) {
    uint8_t zero[8] = {0};
    /* The first zero point follows its scale, and its low bytes come first. */
    if (port->whole.quant.bytes) memcpy(zero, port->whole.quant.data + sizeof(double), sizeof zero);
    if (port->box.count < port->whole.count) scatter(model, port->whole, zero, 0);
    scatter(model, port->box, values, port->box.element_bytes);
}

void tw_write_masks(const tw_model *model) {
    tw_port port;
    tw_blob values;
    for (uint32_t n = 0; n < tw_words(band_list(model, TW_BAND_MASKS)); n++) {
        if (!read_mask(model, n, &port, &values)) continue;
        scatter(model, port.whole, values.data + port.whole.element_bytes, 0);
        scatter(model, port.box, values.data, 0);
    }
}

/* The product of the chosen program's own sizes if it serves these, and otherwise 0. */
static double serves(tw_model *model, const uint32_t *sizes) {
    double volume = 1;
    for (size_t axis = 0; axis < tw_axis_count(model); axis++) {
        const tw_blob served = tw_sizes(model, axis);
        uint32_t turn = 0;
        while (turn < tw_words(served) && tw_word(served, turn) != sizes[axis]) turn++;
        if (turn == tw_words(served)) return 0;
        model->turns[axis] = turn;
        volume *= tw_word(served, tw_words(served) - 1);
    }
    return volume;
}

static tw_result out_of_range(tw_model *model, const uint32_t *sizes) {
    for (size_t axis = 0; axis < tw_axis_count(model); axis++) {
        tw_model each = *model;
        uint32_t least = UINT32_MAX, most = 0;
        bool found = false;
        for (uint32_t n = 0; tw_choose(&each, n); n++) {
            const tw_blob served = tw_sizes(&each, axis);
            for (uint32_t turn = 0; turn < tw_words(served); turn++) {
                const uint32_t size = tw_word(served, turn);
                least = size < least ? size : least, most = size > most ? size : most;
                found = found || size == sizes[axis];
            }
        }
        if (!found)
            return tw_fail(model, TW_ERROR_ARGUMENT,
                           "the axis '%s' cannot have size %u; its sizes are from %u to %u, and "
                           "`tilewright inspect` lists them",
                           tw_axis_name(model, axis), sizes[axis], least, most);
    }
    return tw_fail(model, TW_ERROR_DAMAGED, "the bundle lacks these sizes; compile it again");
}

tw_result tw_resize(tw_model *model, const uint32_t *sizes, size_t count) {
    if (count != tw_axis_count(model) || (count && !sizes))
        return tw_fail(model, TW_ERROR_ARGUMENT, "the model has %u open axes; give a size for each",
                       (uint32_t)tw_axis_count(model));
    tw_model each = *model, best = *model;
    double least = 0;
    for (uint32_t n = 0; count && tw_choose(&each, n); n++) {
        const double volume = serves(&each, sizes);
        if (volume > 0 && (least <= 0 || volume < least) && tw_frames_are_safe(&each))
            best = each, least = volume;
    }
    if (count && least <= 0) return out_of_range(model, sizes);
    *model = best;
    return TW_OK;
}
