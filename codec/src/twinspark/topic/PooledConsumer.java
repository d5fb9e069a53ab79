package twinspark.topic;

import java.io.IOException;
import java.lang.reflect.Field;
import java.util.Arrays;
import org.apache.spark.sql.connector.read.PartitionReader;
import scala.Option;

/**
 * Frees the consumer behind one of Spark's Kafka readers.
 *
 * <p>Spark keeps each finished task's consumer and last records for five minutes, in case a micro-batch goes on from
 * there. With large fetches and many partitions, those fill the heap.
 */
final class PooledConsumer {
    private PooledConsumer() {}

    static void closeAndFree(PartitionReader<?> reader) throws IOException {
        try {
            Object borrower = field(reader, "consumer");
            if (field(borrower, "_fetchedData") instanceof Option<?> fetched && fetched.isDefined()) {
                fetched.get().getClass().getMethod("reset").invoke(fetched.get());
            }
            reader.close();
            Object pool = field(borrower, "consumerPool");
            Object key = field(borrower, "cacheKey");
            pool.getClass().getMethod("invalidateKey", key.getClass()).invoke(pool, key); // spares those in use
        } catch (ReflectiveOperationException changed) {
            throw KafkaRecords.unknownBuild(changed);
        }
    }

    /** Scala puts the class's name before that of a field which an inner class uses. */
    private static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = Arrays.stream(owner.getClass().getDeclaredFields())
                .filter(each -> each.getName().equals(name) || each.getName().endsWith("$$" + name))
                .findFirst()
                .orElseThrow(() -> new NoSuchFieldException(name));
        field.setAccessible(true);
        return field.get(owner);
    }
}
