/* The native side of tilewright.Model, which makes sure that a handle is alive and not in use. */
#include <jni.h>
#include <stdlib.h>
#include <string.h>

#include "tw_linux.h"

#define METHOD(type, name) JNIEXPORT type JNICALL Java_tilewright_Model_##name

static const char NO_MEMORY[] = "out of memory";

typedef struct loaded {
    tw_model model;
    tw_device device;
    void *bundle;
} loaded;

static loaded *from(jlong handle) { return (loaded *)(intptr_t)handle; }

static void fail(JNIEnv *env, const char *message) {
    char ascii[256] = {0};
    for (size_t n = 0; message[n] && n < sizeof ascii - 1; n++)
        ascii[n] = message[n] & 0x80 ? '?' : message[n];
    jclass failure = (*env)->FindClass(env, "tilewright/Model$Failure");
    if (failure) (*env)->ThrowNew(env, failure, ascii);
}

static tw_input copy_of(JNIEnv *env, jbyteArray array) {
    jsize length = array ? (*env)->GetArrayLength(env, array) : 0;
    jbyte *data = malloc((size_t)length + 1);
    if (data && length) (*env)->GetByteArrayRegion(env, array, 0, length, data);
    return (tw_input){data, (size_t)length};
}

static void release(loaded *self) {
    tw_device_close(&self->device);
    free(self->bundle);
    free(self);
}

/* Gives null, or why it failed. */
static const char *start(loaded *self, size_t bytes, const char *path, const char *device) {
    if (!self->bundle || !path || !device) return NO_MEMORY;
    if (tw_open(&self->model, self->bundle, bytes)) return tw_error(&self->model);
    if (strcmp(device, "uio")
            ? tw_sim_open(&self->device, device, path, tw_arena_bytes(&self->model))
            : tw_uio_open(&self->device, "tilewright"))
        return self->device.error;
    if (tw_load(&self->model, &self->device.board, self->device.arena))
        return tw_error(&self->model);
    return NULL;
}

METHOD(jlong, open)(JNIEnv *env, jclass type, jbyteArray bundle, jbyteArray path,
                    jbyteArray device) {
    (void)type;
    loaded *self = calloc(1, sizeof *self);
    if (!self) return fail(env, NO_MEMORY), 0;
    tw_input content = copy_of(env, bundle), file = copy_of(env, path), name = copy_of(env, device);
    self->bundle = (void *)content.data;
    const char *error = start(self, content.bytes, file.data, name.data);
    free((void *)file.data);
    free((void *)name.data);
    if (!error) return (jlong)(intptr_t)self;
    fail(env, error);
    release(self);
    return 0;
}

METHOD(jint, count)(JNIEnv *env, jclass type, jlong handle, jboolean output) {
    (void)env, (void)type;
    return (jint)(output ? tw_output_count : tw_input_count)(&from(handle)->model);
}

METHOD(jobject, describe)(JNIEnv *env, jclass type, jlong handle, jboolean output, jint index) {
    tw_tensor tensor =
        (output ? tw_output_tensor : tw_input_tensor)(&from(handle)->model, (size_t)index);
    jsize length = (jsize)strlen(tensor.name), rank = (jsize)tensor.rank;
    jmethodID make = (*env)->GetStaticMethodID(
        env, type, "tensor", "([BLjava/lang/String;[IIDJ)Ltilewright/Model$Tensor;");
    jbyteArray name = make ? (*env)->NewByteArray(env, length) : NULL;
    jintArray shape = name ? (*env)->NewIntArray(env, rank) : NULL;
    jstring type_name = shape ? (*env)->NewStringUTF(env, tensor.type_name) : NULL;
    if (!type_name) return NULL;
    (*env)->SetByteArrayRegion(env, name, 0, length, (const jbyte *)tensor.name);
    (*env)->SetIntArrayRegion(env, shape, 0, rank, (const jint *)tensor.shape);
    return (*env)->CallStaticObjectMethod(env, type, make, name, type_name, shape,
                                          (jint)tensor.bytes, (jdouble)tensor.scale,
                                          (jlong)tensor.zero_point);
}

/* Gives null, or why it failed. The caller frees what `in` and `out` point to. */
static const char *infer(JNIEnv *env, tw_model *model, jobjectArray inputs, jobjectArray outputs,
                         tw_input *in, tw_output *out) {
    const size_t input_count = tw_input_count(model), output_count = tw_output_count(model);
    for (size_t n = 0; n < input_count; n++) {
        jbyteArray array = (*env)->GetObjectArrayElement(env, inputs, (jsize)n);
        in[n] = copy_of(env, array);
        (*env)->DeleteLocalRef(env, array);
        if (!in[n].data) return NO_MEMORY;
    }
    for (size_t n = 0; n < output_count; n++) {
        out[n].bytes = tw_output_tensor(model, n).bytes;
        if (!(out[n].data = malloc(out[n].bytes))) return NO_MEMORY;
    }
    if (tw_run(model, in, input_count, out, output_count)) return tw_error(model);
    for (size_t n = 0; n < output_count; n++) {
        jbyteArray array = (*env)->GetObjectArrayElement(env, outputs, (jsize)n);
        (*env)->SetByteArrayRegion(env, array, 0, (jsize)out[n].bytes, out[n].data);
        (*env)->DeleteLocalRef(env, array);
    }
    return NULL;
}

METHOD(void, run)(JNIEnv *env, jclass type, jlong handle, jobjectArray inputs,
                  jobjectArray outputs) {
    (void)type;
    tw_model *model = &from(handle)->model;
    tw_input *in = calloc(tw_input_count(model) + 1, sizeof *in);
    tw_output *out = calloc(tw_output_count(model), sizeof *out);
    const char *error = in && out ? infer(env, model, inputs, outputs, in, out) : NO_MEMORY;
    for (size_t n = 0; in && n < tw_input_count(model); n++) free((void *)in[n].data);
    for (size_t n = 0; out && n < tw_output_count(model); n++) free(out[n].data);
    free(in);
    free(out);
    if (error) fail(env, error);
}

METHOD(jbyteArray, warnings)(JNIEnv *env, jclass type, jlong handle) {
    (void)type;
    const char *text = tw_warnings(&from(handle)->model);
    const jsize length = (jsize)strlen(text);
    jbyteArray bytes = (*env)->NewByteArray(env, length);
    if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)text);
    return bytes;
}

METHOD(void, resize)(JNIEnv *env, jclass type, jlong handle, jintArray given) {
    (void)type;
    uint32_t sizes[TW_MAX_AXES];
    const jsize count = given ? (*env)->GetArrayLength(env, given) : 0;
    /* A count that is too large is refused before any size is read. */
    if (count && count <= TW_MAX_AXES) (*env)->GetIntArrayRegion(env, given, 0, count, (jint *)sizes);
    tw_model *model = &from(handle)->model;
    if (tw_resize(model, sizes, (size_t)count)) fail(env, tw_error(model));
}

METHOD(void, reset)(JNIEnv *env, jclass type, jlong handle) {
    (void)env, (void)type;
    tw_reset(&from(handle)->model);
}

METHOD(jlong, cycles)(JNIEnv *env, jclass type, jlong handle) {
    (void)env, (void)type;
    return (jlong)tw_cycles(&from(handle)->model);
}

METHOD(void, close)(JNIEnv *env, jclass type, jlong handle) {
    (void)env, (void)type;
    release(from(handle));
}
