package twinspark.topic;

import java.io.Serializable;

/** As in model/stretches.py: from the offset {@code from} on, each has {@code length} offsets. 0 means none. */
record Stretches(long length, long from) implements Serializable {
    long startOf(long offset) {
        return offset < from ? offset : offset - offset % length;
    }
}
