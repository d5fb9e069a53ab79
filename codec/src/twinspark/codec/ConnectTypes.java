package twinspark.codec;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;
import java.time.LocalDate;
import java.time.temporal.ChronoUnit;
import java.util.Base64;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import org.apache.avro.Schema;

/** The decimals, dates and times that Kafka Connect and Debezium mark with a name, in Avro and in JSON. */
final class ConnectTypes {
    /** A property that {@link #mark} gives a schema. Without it, a name means nothing, as when writing. */
    private static final String MARK = "twinspark.connect";

    private static final String CONNECT = "org.apache.kafka.connect.data.";
    private static final String DEBEZIUM = "io.debezium.time.";
    private static final String VARIABLE_SCALE = "io.debezium.data.VariableScaleDecimal";
    private static final long NANOS = 1_000_000_000;
    private static final int MAX_DECIMAL_BYTES = 512;

    /** The logical type that it is read as, and how many of its units make a second. */
    record Named(String logical, long unitsPerSecond) {}

    private static final Named DECIMAL = new Named("decimal", 0);
    private static final Named DATE = new Named("date", 0);
    private static final Map<String, Named> NAMED = Map.ofEntries(
            Map.entry(CONNECT + "Decimal", DECIMAL),
            Map.entry(VARIABLE_SCALE, DECIMAL),
            Map.entry(CONNECT + "Date", DATE),
            Map.entry(DEBEZIUM + "Date", DATE),
            Map.entry(DEBEZIUM + "IsoDate", DATE),
            Map.entry(CONNECT + "Time", new Named("time-micros", 1000)),
            Map.entry(DEBEZIUM + "Time", new Named("time-micros", 1000)),
            Map.entry(DEBEZIUM + "MicroTime", new Named("time-micros", Exact.MICROS)),
            Map.entry(DEBEZIUM + "NanoTime", new Named("time-micros", NANOS)),
            Map.entry(CONNECT + "Timestamp", new Named("timestamp-micros", 1000)),
            Map.entry(DEBEZIUM + "Timestamp", new Named("timestamp-micros", 1000)),
            Map.entry(DEBEZIUM + "MicroTimestamp", new Named("timestamp-micros", Exact.MICROS)),
            Map.entry(DEBEZIUM + "NanoTimestamp", new Named("timestamp-micros", NANOS)),
            Map.entry(DEBEZIUM + "ZonedTimestamp", new Named("timestamp-micros", Exact.MICROS)),
            Map.entry(DEBEZIUM + "IsoTimestamp", new Named("timestamp-micros", Exact.MICROS)));

    private ConnectTypes() {}

    static Schema mark(Schema root) {
        mark(root, Collections.newSetFromMap(new IdentityHashMap<>()));
        return root;
    }

    private static void mark(Schema schema, Set<Schema> seen) {
        if (!seen.add(schema)) {
            return;
        }
        switch (schema.getType()) {
            case UNION -> schema.getTypes().forEach(member -> mark(member, seen));
            case ARRAY -> mark(schema.getElementType(), seen);
            case MAP -> mark(schema.getValueType(), seen);
            case RECORD -> schema.getFields().forEach(field -> mark(field.schema(), seen));
            default -> {}
        }
        String name = schema.getProp("connect.name") == null ? schema.getFullName() : schema.getProp("connect.name");
        // Where Avro's own logical type is valid, it says the same.
        if (NAMED.containsKey(name) && (schema.getLogicalType() == null || NAMED.get(name) == DECIMAL)) {
            schema.addProp(MARK, name);
        }
    }

    /** Null for any other schema. */
    static Named of(Schema schema) {
        String name = schema.getProp(MARK);
        return name == null ? null : NAMED.get(name);
    }

    static boolean hasVariableScale(Schema schema) {
        return VARIABLE_SCALE.equals(schema.getProp(MARK));
    }

    /** One of a decimal's parameters, or else Avro's own property for it. */
    static int parameter(Schema schema, String own, String connects, int otherwise) {
        Object given = schema.getObjectProp("connect.parameters") instanceof Map<?, ?> all ? all.get(connects) : null;
        Object value = schema.getObjectProp(own) == null ? given : schema.getObjectProp(own);
        try {
            return value == null ? otherwise : Integer.parseInt(value.toString());
        } catch (NumberFormatException invalid) {
            throw new BadRecord("a decimal has the " + own + " " + value);
        }
    }

    /** Nanoseconds are cut off, as Spark has no type for them. */
    static long micros(long value, long unitsPerSecond, String path) {
        return unitsPerSecond == NANOS
                ? Math.floorDiv(value, 1000)
                : Exact.rescale(value, unitsPerSecond, Exact.MICROS, path);
    }

    static BigDecimal decimal(byte[] bytes, int start, int length, int scale, String path) {
        if (length == 0 || length > MAX_DECIMAL_BYTES) {
            throw BadRecord.inField(path, "is a decimal of " + length + " bytes");
        }
        if (length > Long.BYTES) {
            return new BigDecimal(new BigInteger(bytes, start, length), scale);
        }
        long unscaled = bytes[start];
        for (int i = 1; i < length; i++) {
            unscaled = unscaled << Byte.SIZE | (bytes[start + i] & 0xff);
        }
        return BigDecimal.valueOf(unscaled, scale);
    }

    /** A JSON value of a marked schema, as a plain number or ISO text. */
    static JsonNode plain(JsonNode value, Schema schema, String path) {
        return plain(value, schema.getProp(MARK), parameter(schema, "scale", "scale", 0), path);
    }

    /** The payload of Connect's JSON wrapper, by the schema beside it. That may differ from record to record. */
    static JsonNode unwrapped(JsonNode value, JsonNode schema, String path) {
        String name = schema.path("name").asText();
        if (value.isNull() || value.isMissingNode()) {
            return value;
        }
        if (NAMED.containsKey(name)) {
            try {
                return plain(value, name, schema.path("parameters").path("scale").asInt(), path);
            } catch (IllegalArgumentException | ArithmeticException wrongType) {
                throw BadRecord.inField(path, "is not of its type " + name);
            }
        }
        if (value instanceof ObjectNode object) {
            for (JsonNode field : schema.path("fields")) {
                String own = field.path("field").asText();
                if (object.has(own)) {
                    object.set(own, unwrapped(object.get(own), field, BadRecord.child(path, own)));
                }
            }
            if (schema.has("values")) {
                object.properties().forEach(e -> e.setValue(unwrapped(e.getValue(), schema.get("values"), path)));
            }
        } else if (value instanceof ArrayNode items) {
            for (int i = 0; i < items.size(); i++) {
                items.set(i, unwrapped(items.get(i), schema.path("items"), path));
            }
        }
        return value;
    }

    private static JsonNode plain(JsonNode value, String name, int scale, String path) {
        JsonNodeFactory nodes = JsonNodeFactory.instance;
        Named type = NAMED.get(name);
        if (type == DECIMAL) {
            JsonNode digits = value.isObject() ? value.path("value") : value;
            if (!digits.isTextual()) {
                return value;
            }
            // Text is always base64, even where it looks like a number.
            byte[] bytes = Base64.getDecoder().decode(digits.asText());
            return nodes.numberNode(decimal(bytes, 0, bytes.length, value.path("scale").asInt(scale), path));
        }
        if (!value.isNumber()) {
            return type == DATE && value.isTextual() ? nodes.textNode(value.asText().replaceFirst("Z$", "")) : value;
        }
        long count = value.decimalValue().longValueExact();
        if (type == DATE) {
            return nodes.textNode(LocalDate.ofEpochDay(Exact.date(count, path)).toString());
        }
        long micros = micros(count, type.unitsPerSecond(), path);
        return nodes.textNode(
                type.logical().startsWith("time-")
                        ? Exact.timeOfDay(micros, path).toString()
                        : Instant.EPOCH
                                .plus(Exact.timestamp(micros, path), ChronoUnit.MICROS)
                                .toString());
    }
}
