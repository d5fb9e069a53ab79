package twinspark.codec;

import static twinspark.codec.ProtobufInput.DELIMITED;
import static twinspark.codec.ProtobufInput.EIGHT_BYTES;
import static twinspark.codec.ProtobufInput.FOUR_BYTES;
import static twinspark.codec.ProtobufInput.START_GROUP;
import static twinspark.codec.ProtobufInput.VARINT;

import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;
import org.apache.avro.Schema;
import org.apache.spark.sql.catalyst.util.GenericArrayData;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.unsafe.types.UTF8String;

/** Reads one field of a message. Its "proto" properties are those that formats/protobuf.py gives it. */
final class ProtobufField {
    private enum Type {
        DOUBLE(EIGHT_BYTES), FIXED64(EIGHT_BYTES), SFIXED64(EIGHT_BYTES),
        FLOAT(FOUR_BYTES), FIXED32(FOUR_BYTES), SFIXED32(FOUR_BYTES),
        INT32(VARINT), INT64(VARINT), UINT32(VARINT), UINT64(VARINT), SINT32(VARINT), SINT64(VARINT), BOOL(VARINT),
        ENUM(VARINT), STRING(DELIMITED), BYTES(DELIMITED), MESSAGE(DELIMITED), GROUP(START_GROUP);

        final int wire;

        Type(int wire) {
            this.wire = wire;
        }
    }

    final int number;
    /** Fields of one oneof share it. It is -1 for any other. */
    final int oneof;

    private final String path;
    private final Type type;
    private final Schema.Type container;
    private final Map<Long, UTF8String> symbols = new HashMap<>();
    private final Function<ProtobufInput, Object> message;
    private final Object absent;

    ProtobufField(Schema.Field field, String parent) {
        path = BadRecord.child(parent, field.name());
        number = (Integer) field.getObjectProp("proto.number");
        oneof = field.getObjectProp("proto.oneof") instanceof Integer index ? index : -1;
        type = Type.valueOf(field.getProp("proto.type").toUpperCase(Locale.ROOT));
        container = field.schema().getType();
        if (field.getObjectProp("proto.symbols") instanceof Map<?, ?> names) {
            names.forEach((key, name) -> symbols.put(Long.valueOf((String) key), UTF8String.fromString((String) name)));
        }
        Schema own = container == Schema.Type.ARRAY ? field.schema().getElementType() : field.schema();
        boolean isMessage = type == Type.MESSAGE || type == Type.GROUP;
        message = isMessage ? WellKnownTypes.reader(own.isUnion() ? Schemas.members(own).get(0) : own, field, path) : null;
        absent = field.hasDefaultValue() && !field.schema().isNullable() ? defaultOf(field) : null;
    }

    private Object defaultOf(Schema.Field field) {
        try {
            return Resolver.resolve(field.schema(), field.schema(), path)
                    .read(new AvroInput().open(AvroEncoder.encodedDefault(field), 0));
        } catch (IOException invalid) {
            throw new IllegalStateException(invalid);
        }
    }

    /** Takes in one occurrence of the field. {@code held} is what the earlier ones gave. */
    Object read(ProtobufInput in, long tag, Object held) {
        int wire = (int) tag & 7;
        boolean isPacked = container == Schema.Type.ARRAY && wire == DELIMITED && type.wire != DELIMITED && message == null;
        if (wire != type.wire && !isPacked) {
            // Protobuf's own parsers pass over it, and an amount would then be 0.
            throw BadRecord.inField(path, "was written with another type than its schema has");
        }
        if (container != Schema.Type.ARRAY && container != Schema.Type.MAP) {
            return message == null ? scalar(in) : joined((Parts) held, body(in, tag));
        }
        @SuppressWarnings("unchecked")
        List<Object> items = held == null ? new ArrayList<>() : (List<Object>) held;
        if (isPacked) {
            for (ProtobufInput packed = in.delimited(); packed.hasMore(); ) {
                items.add(scalar(packed));
            }
        } else {
            items.add(message == null ? scalar(in) : message.apply(body(in, tag)));
        }
        return items;
    }

    Object finish(Object held) {
        if (held == null) {
            return absent;
        }
        if (container == Schema.Type.ARRAY) {
            return new GenericArrayData(((List<?>) held).toArray());
        }
        if (container == Schema.Type.MAP) {
            Map<Object, Object> entries = new LinkedHashMap<>();
            for (Object entry : (List<?>) held) {
                Object[] pair = (Object[]) entry;
                entries.put(UTF8String.fromString(pair[0].toString()), pair[1] == null ? emptyValue() : pair[1]);
            }
            return Resolver.sparkMap(entries);
        }
        return message == null ? held : message.apply(((Parts) held).whole());
    }

    /** What a map's entry holds if its message was not written: field 2, of no bytes. */
    private Object emptyValue() {
        return ((Object[]) message.apply(new ProtobufInput(new byte[] {2 << 3 | DELIMITED, 0}, 0, 2)))[1];
    }

    private ProtobufInput body(ProtobufInput in, long tag) {
        return type == Type.GROUP ? in.group(tag, 0) : in.delimited();
    }

    /** A message that comes in several parts is read as their concatenation. */
    private record Parts(ProtobufInput last, Parts earlier, int length) {
        ProtobufInput whole() {
            if (earlier == null) {
                return last;
            }
            byte[] bytes = new byte[length];
            for (Parts each = this; each != null; each = each.earlier) {
                // A part that is cut short must not be completed by the next.
                for (var part = new ProtobufInput(each.last.bytes, each.last.position, each.last.end); part.hasMore(); ) {
                    part.skip(part.tag(), 0);
                }
                int size = each.last.length();
                System.arraycopy(each.last.bytes, each.last.position, bytes, each.length - size, size);
            }
            return new ProtobufInput(bytes, 0, length);
        }
    }

    private static Parts joined(Parts earlier, ProtobufInput part) {
        return new Parts(part, earlier, part.length() + (earlier == null ? 0 : earlier.length));
    }

    private Object scalar(ProtobufInput in) {
        return switch (type) {
            case DOUBLE -> Double.longBitsToDouble(in.fixed(Long.BYTES));
            case FLOAT -> Float.intBitsToFloat((int) in.fixed(Integer.BYTES));
            case FIXED64 -> unsigned(in.fixed(Long.BYTES));
            case SFIXED64 -> in.fixed(Long.BYTES);
            case FIXED32 -> in.fixed(Integer.BYTES);
            case SFIXED32 -> (int) in.fixed(Integer.BYTES);
            case INT32 -> Exact.toInt(in.varint(), path);
            case INT64 -> in.varint();
            case UINT32 -> {
                long value = in.varint();
                if (value >>> Integer.SIZE != 0) {
                    throw BadRecord.inField(path, "is " + value + ", which a uint32 cannot hold");
                }
                yield value;
            }
            case UINT64 -> unsigned(in.varint());
            case SINT32 -> Exact.toInt(in.zigzag(), path);
            case SINT64 -> in.zigzag();
            case BOOL -> in.varint() != 0;
            case ENUM -> {
                long value = Exact.toInt(in.varint(), path);
                UTF8String symbol = symbols.get(value);
                yield symbol == null ? UTF8String.fromString(Long.toString(value)) : symbol;
            }
            case STRING -> text(in.delimited(), path);
            default -> {
                ProtobufInput part = in.delimited();
                yield Arrays.copyOfRange(part.bytes, part.position, part.end);
            }
        };
    }

    static UTF8String text(ProtobufInput part, String path) {
        UTF8String text = UTF8String.fromBytes(part.bytes, part.position, part.length());
        int allBits = 0;
        for (int i = part.position; i < part.end; i++) {
            allBits |= part.bytes[i];
        }
        if (allBits < 0 && !Exact.isUtf8(text)) {
            throw BadRecord.inField(path, "is not UTF-8 text");
        }
        return text;
    }

    private static Decimal unsigned(long bits) {
        return Decimal.apply(new BigDecimal(Long.toUnsignedString(bits)));
    }
}
