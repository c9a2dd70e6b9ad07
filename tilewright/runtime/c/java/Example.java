import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import tilewright.Model;

/** Runs a bundle once. The files hold raw values, as NumPy's {@code tofile} writes them. */
public final class Example {
    private static final String USAGE =
            "usage: java -Djava.library.path=. -jar tilewright.jar "
                    + "BUNDLE uio|model|rtl INPUT... OUTPUT...";

    public static void main(String[] arguments) {
        try {
            infer(arguments);
        } catch (IOException error) {
            System.err.println("error: " + error);
            System.exit(1);
        } catch (Model.Failure | IllegalArgumentException error) {
            System.err.println("error: " + error.getMessage());
            System.exit(1);
        }
    }

    private static void infer(String[] arguments) throws IOException {
        if (arguments.length < 2) {
            throw new IllegalArgumentException(USAGE);
        }
        try (Model model = new Model(Path.of(arguments[0]), arguments[1])) {
            model.warnings().forEach(text -> System.err.println("warning: " + text));
            model.inputs().forEach(tensor -> System.out.println("input " + tensor));
            model.outputs().forEach(tensor -> System.out.println("output " + tensor));
            byte[][] inputs = new byte[model.inputs().size()][];
            if (arguments.length != 2 + inputs.length + model.outputs().size()) {
                throw new IllegalArgumentException(USAGE);
            }
            int next = 2;
            for (int n = 0; n < inputs.length; n++) {
                inputs[n] = Files.readAllBytes(Path.of(arguments[next++]));
            }
            for (byte[] output : model.run(inputs)) {
                Files.write(Path.of(arguments[next++]), output);
            }
            System.out.println(model.cycles() + " cycles");
        }
    }
}
