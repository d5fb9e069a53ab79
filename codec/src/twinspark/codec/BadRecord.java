package twinspark.codec;

/** A record that cannot be decoded or encoded. Its message is the reason that the user sees. */
public final class BadRecord extends RuntimeException {
    private static final long serialVersionUID = 1L;

    /** A well-formed record of another event type than the one being read. */
    public final boolean isOtherType;

    public BadRecord(String reason) {
        this(reason, false);
    }

    BadRecord(String reason, boolean isOtherType) {
        // No stack trace: a topic may hold millions of these.
        super(reason, null, false, false);
        this.isOtherType = isOtherType;
    }

    static BadRecord inField(String path, String problem) {
        return new BadRecord(path.isEmpty() ? "the value " + problem : "field \"" + path + "\" " + problem);
    }

    static String child(String path, String name) {
        return path.isEmpty() ? name : path + "." + name;
    }
}
