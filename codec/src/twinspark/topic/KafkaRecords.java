package twinspark.topic;

import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Field;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import org.apache.spark.sql.connector.read.PartitionReader;
import scala.Function1;
import twinspark.codec.Failure;

/**
 * The records of one of Spark's Kafka readers, taken before it would copy each into a row. Fetching, offsets and the
 * checks for lost data stay Spark's.
 *
 * <p>Kafka's classes are reached by name, as pyspark does not ship them, and so they are not there to compile against.
 */
final class KafkaRecords {
    private static final ClassValue<Access> ACCESS = new ClassValue<>() {
        @Override
        protected Access computeValue(Class<?> reader) {
            try {
                return new Access(reader);
            } catch (ReflectiveOperationException changed) {
                throw unknownBuild(changed);
            }
        }
    };

    private final PartitionReader<?> reader;
    private final Access access;
    private Object record;

    KafkaRecords(PartitionReader<?> reader) {
        this.reader = reader;
        access = ACCESS.get(reader.getClass());
        Function1<Object, Object> keepRecord = next -> {
            record = next;
            return null;
        };
        try {
            access.rowMaker.set(reader, keepRecord);
        } catch (IllegalAccessException impossible) {
            throw new IllegalStateException(impossible);
        }
    }

    static Failure unknownBuild(ReflectiveOperationException changed) {
        return new Failure("SetupError", "twinspark does not know this build of spark-sql-kafka: " + changed);
    }

    boolean next() throws IOException {
        // So that a reader which passes its records elsewhere fails, and never repeats one.
        record = null;
        return reader.next();
    }

    byte[] key() {
        return (byte[]) call(access.key, record, null);
    }

    byte[] value() {
        return (byte[]) call(access.value, record, null);
    }

    /** The last header of this name, or null. */
    byte[] header(String name) {
        return (byte[]) call(access.header, record, name);
    }

    Object partition() {
        return call(access.partition, record, null);
    }

    Object offset() {
        return call(access.offset, record, null);
    }

    long timestampMicros() {
        return TimeUnit.MILLISECONDS.toMicros((Long) call(access.timestamp, record, null));
    }

    private static Object call(MethodHandle method, Object record, String argument) {
        try {
            return method.invokeExact(record, argument);
        } catch (RuntimeException | Error unchecked) {
            throw unchecked;
        } catch (Throwable impossible) {
            throw new IllegalStateException(impossible);
        }
    }

    private static final class Access {
        private static final MethodType CALL = MethodType.methodType(Object.class, Object.class, String.class);

        final Field rowMaker;
        final MethodHandle key;
        final MethodHandle value;
        final MethodHandle header;
        final MethodHandle partition;
        final MethodHandle offset;
        final MethodHandle timestamp;

        Access(Class<?> reader) throws ReflectiveOperationException {
            rowMaker = reader.getDeclaredField("unsafeRowProjector");
            rowMaker.setAccessible(true);
            Class<?> record = reader.getClassLoader().loadClass("org.apache.kafka.clients.consumer.ConsumerRecord");
            key = getter(record, "key");
            value = getter(record, "value");
            partition = getter(record, "partition");
            offset = getter(record, "offset");
            timestamp = getter(record, "timestamp");
            header = headerValue(method(record, "headers"));
        }

        private static MethodHandle getter(Class<?> type, String name) throws ReflectiveOperationException {
            return MethodHandles.dropArguments(method(type, name), 1, String.class)
                    .asType(CALL);
        }

        /** As {@code record.headers().lastHeader(name)?.value()}. */
        private static MethodHandle headerValue(MethodHandle headers) throws ReflectiveOperationException {
            MethodHandle last = method(headers.type().returnType(), "lastHeader", String.class);
            MethodHandle value = method(last.type().returnType(), "value");
            MethodHandle isThere = method(Objects.class, "nonNull", Object.class)
                    .asType(value.type().changeReturnType(boolean.class));
            MethodHandle valueOrNull = MethodHandles.guardWithTest(isThere, value, MethodHandles.empty(value.type()));
            return MethodHandles.filterReturnValue(MethodHandles.filterArguments(last, 0, headers), valueOrNull)
                    .asType(CALL);
        }

        private static MethodHandle method(Class<?> type, String name, Class<?>... parameters)
                throws ReflectiveOperationException {
            return MethodHandles.lookup().unreflect(type.getMethod(name, parameters));
        }
    }
}
