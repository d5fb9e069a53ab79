package twinspark.codec;

import java.io.IOException;

/** Reads one Avro value as Spark holds it. */
interface ValueReader {
    Object read(AvroInput in) throws IOException;

    /**
     * Passes over an unused value. It rejects exactly what {@link #read} rejects, so that a record's outcome never depends
     * on the query, and a batch and a stream agree.
     */
    default void skip(AvroInput in) throws IOException {
        read(in);
    }

    /** For a mismatch that only matters if a record has such a value. */
    static ValueReader rejecting(BadRecord reason) {
        return in -> {
            throw reason;
        };
    }
}
