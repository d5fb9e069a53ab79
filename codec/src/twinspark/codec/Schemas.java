package twinspark.codec;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.List;
import org.apache.avro.Schema;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import twinspark.spark.Versions;

/** Parses Avro schemas, and says which Spark type each stands for. */
public final class Schemas {
    static final int MAX_DEPTH = 64;
    private static final int MAX_PRECISION = 38;
    private static final int SCALE_OF_WIDER_DECIMALS = 18;

    private static final ObjectMapper JSON = new ObjectMapper();

    private Schemas() {}

    /** Parses a JSON list of schema texts, of which the last may refer to the others. */
    public static Schema parseList(String json) {
        return parse(strings(json));
    }

    /** As {@link #parseList}, and Connect's and Debezium's names for decimals and times have their meaning. */
    public static Schema parseForReading(String json) {
        return ConnectTypes.mark(parseList(json));
    }

    public static List<String> strings(String json) {
        try {
            return List.of(JSON.readValue(json, String[].class));
        } catch (JsonProcessingException malformed) {
            throw new IllegalArgumentException(malformed);
        }
    }

    static Schema parse(List<String> texts) {
        Schema.Parser parser = Versions.laxAvroParser().setValidateDefaults(false);
        Schema last = null;
        for (String text : texts) {
            last = parser.parse(text);
        }
        return last;
    }

    public static DataType sparkType(Schema schema) {
        return sparkType(schema, new ArrayList<>());
    }

    private static DataType sparkType(Schema schema, List<Schema> enclosing) {
        if (isDecimal(schema)) {
            int scale = ConnectTypes.hasVariableScale(schema) ? SCALE_OF_WIDER_DECIMALS : scale(schema);
            int precision = ConnectTypes.parameter(schema, "precision", "connect.decimal.precision", Integer.MAX_VALUE);
            return precision <= MAX_PRECISION && scale >= 0 && scale <= precision
                    ? DataTypes.createDecimalType(precision, scale)
                    : DataTypes.createDecimalType(MAX_PRECISION, Math.max(0, Math.min(scale, SCALE_OF_WIDER_DECIMALS)));
        }
        switch (logicalName(schema)) {
            case "date":
                return DataTypes.DateType;
            case "timestamp-millis", "timestamp-micros":
                return DataTypes.TimestampType;
            case "local-timestamp-millis", "local-timestamp-micros":
                return DataTypes.TimestampNTZType;
            case "time-millis", "time-micros":
                return DataTypes.StringType;
            default:
                break;
        }
        return switch (schema.getType()) {
            case NULL, STRING, ENUM -> DataTypes.StringType;
            case BOOLEAN -> DataTypes.BooleanType;
            case INT -> DataTypes.IntegerType;
            case LONG -> DataTypes.LongType;
            case FLOAT -> DataTypes.FloatType;
            case DOUBLE -> DataTypes.DoubleType;
            case BYTES, FIXED -> DataTypes.BinaryType;
            case ARRAY -> DataTypes.createArrayType(nested(schema, schema.getElementType(), enclosing));
            case MAP -> DataTypes.createMapType(DataTypes.StringType, nested(schema, schema.getValueType(), enclosing));
            case RECORD -> {
                StructType struct = new StructType();
                for (Schema.Field field : schema.getFields()) {
                    struct = struct.add(field.name(), nested(schema, field.schema(), enclosing));
                }
                yield struct;
            }
            case UNION -> {
                List<Schema> members = members(schema);
                StructType struct = new StructType();
                for (Schema member : members) {
                    struct = struct.add(memberName(member, members), sparkType(member, enclosing));
                }
                yield members.size() > 1
                        ? struct
                        : members.isEmpty() ? DataTypes.StringType : struct.fields()[0].dataType();
            }
        };
    }

    private static DataType nested(Schema parent, Schema child, List<Schema> enclosing) {
        if (enclosing.stream().anyMatch(outer -> outer == parent)) {
            throw new BadRecord(
                    "the schema of record \"" + parent.getFullName() + "\" is recursive, and a table cannot be");
        }
        if (enclosing.size() >= MAX_DEPTH) {
            throw new BadRecord("the schema nests more than " + MAX_DEPTH + " levels deep");
        }
        enclosing.add(parent);
        DataType type = sparkType(child, enclosing);
        enclosing.remove(enclosing.size() - 1);
        return type;
    }

    /** A union's branches other than null. Two widths of one kind of number count as the wider. */
    static List<Schema> members(Schema union) {
        List<Schema> members = union.getTypes().stream()
                .filter(b -> b.getType() != Schema.Type.NULL)
                .toList();
        if (members.size() == 2 && members.stream().allMatch(member -> logicalName(member).isEmpty())) {
            List<Schema.Type> types =
                    members.stream().map(Schema::getType).sorted().toList();
            if (types.equals(List.of(Schema.Type.INT, Schema.Type.LONG))
                    || types.equals(List.of(Schema.Type.FLOAT, Schema.Type.DOUBLE))) {
                return List.of(Schema.create(types.get(1)));
            }
        }
        return members;
    }

    static String memberName(Schema member, List<Schema> members) {
        boolean isShared = members.stream()
                        .filter(other -> other.getName().equals(member.getName()))
                        .count()
                > 1;
        return isShared ? member.getFullName().replace('.', '_') : member.getName();
    }

    static boolean isDecimal(Schema schema) {
        return logicalName(schema).equals("decimal");
    }

    static int scale(Schema decimal) {
        return ConnectTypes.parameter(decimal, "scale", "scale", 0);
    }

    static String logicalName(Schema schema) {
        if (schema.getLogicalType() != null) {
            return schema.getLogicalType().getName();
        }
        return ConnectTypes.of(schema) == null ? "" : ConnectTypes.of(schema).logical();
    }

    /** How many of a time's or timestamp's units make a second, or 0 for any other type. */
    static long unitsPerSecond(Schema schema) {
        String name = logicalName(schema);
        return name.endsWith("-millis")
                ? 1_000
                : name.endsWith("-micros") ? 1_000_000 : name.endsWith("-nanos") ? 1_000_000_000 : 0;
    }

    static String describe(Schema schema) {
        return logicalName(schema).isEmpty() ? schema.getFullName() : logicalName(schema);
    }
}
