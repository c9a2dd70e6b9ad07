package tilewright;

import java.io.IOException;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** A bundle, loaded on a device of its own through the C runtime. Threads take turns at it. */
public final class Model implements AutoCloseable {
    /** The message names the cause. */
    public static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;

        private Failure(String message) {
            super(message);
        }
    }

    /** {@code real = scale * (stored - zeroPoint)}. The scale is 0 unless there is exactly one. */
    public record Tensor(
            String name, String type, List<Integer> shape, int bytes,
            double scale, long zeroPoint) {}

    static {
        System.loadLibrary("tw_jni");
    }

    private long handle;
    private volatile List<Tensor> inputs;
    private volatile List<Tensor> outputs;

    /** The device is "uio", or a simulator: "model" or "rtl". */
    public Model(Path bundle, String device) throws IOException {
        if (Files.size(bundle) >= Integer.MAX_VALUE - 8) {
            throw new Failure(bundle + " is too large to be a bundle");
        }
        byte[] content = Files.readAllBytes(bundle);
        handle = open(content, terminated(bundle.toString()), terminated(device));
        inputs = describeAll(false);
        outputs = describeAll(true);
    }

    public List<Tensor> inputs() {
        return inputs;
    }

    public List<Tensor> outputs() {
        return outputs;
    }

    /** Why the bundle's answers may be poor. Show them to the user. */
    public synchronized List<String> warnings() {
        return new String(warnings(alive()), StandardCharsets.UTF_8).lines().toList();
    }

    /** One inference. Tensors are in the model's order: dense, little-endian, last axis fastest. */
    public synchronized byte[][] run(byte[]... values) {
        if (values.length != inputs.size()) {
            throw new Failure("the model takes " + inputs.size() + " input(s)");
        }
        byte[][] results = outputs.stream().map(t -> new byte[t.bytes()]).toArray(byte[][]::new);
        run(alive(), values, results);
        return results;
    }

    /** Sets the size of every open axis, in order. The tensors then have the shapes that follow. */
    public synchronized void resize(int... sizes) {
        resize(alive(), sizes);
        inputs = describeAll(false);
        outputs = describeAll(true);
    }

    /** Returns a recurrent model to its initial state. */
    public synchronized void reset() {
        reset(alive());
    }

    /** The accelerator's cycles in the last inference. */
    public synchronized long cycles() {
        return cycles(alive());
    }

    @Override
    public synchronized void close() {
        if (handle != 0) {
            close(handle);
            handle = 0;
        }
    }

    private long alive() {
        if (handle == 0) {
            throw new Failure("the model is closed");
        }
        return handle;
    }

    private List<Tensor> describeAll(boolean output) {
        return IntStream.range(0, count(handle, output))
                .mapToObj(index -> describe(handle, output, index))
                .toList();
    }

    /** In the encoding of the system's file names. */
    private static byte[] terminated(String text) {
        return (text + "\0").getBytes(Charset.forName(System.getProperty("native.encoding")));
    }

    /** For the native side. JNI's own strings are not quite UTF-8. */
    private static Tensor tensor(
            byte[] name, String type, int[] shape, int bytes, double scale, long zeroPoint) {
        String text = new String(name, StandardCharsets.UTF_8);
        List<Integer> sizes = Arrays.stream(shape).boxed().toList();
        return new Tensor(text, type, sizes, bytes, scale, zeroPoint);
    }

    private static native long open(byte[] bundle, byte[] path, byte[] device);

    private static native int count(long handle, boolean output);

    private static native Tensor describe(long handle, boolean output, int index);

    private static native void run(long handle, byte[][] inputs, byte[][] outputs);

    private static native byte[] warnings(long handle);

    private static native void resize(long handle, int[] sizes);

    private static native void reset(long handle);

    private static native long cycles(long handle);

    private static native void close(long handle);
}
