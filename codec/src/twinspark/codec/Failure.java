package twinspark.codec;

/** Fails the run. Python finds this class among the causes, and raises its own error of that name. */
public final class Failure extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public Failure(String errorName, String message) {
        super("twinspark." + errorName + ": " + message);
    }
}
