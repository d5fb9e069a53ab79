package twinspark.codec;

/** Fails the run. Python finds the tag in Spark's message, and raises the error of that name. */
public final class Failure extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public Failure(String errorName, String message) {
        super("<twinspark:" + errorName + ">" + message + "</twinspark>");
    }
}
