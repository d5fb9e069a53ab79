package twinspark.topic;

import java.io.Serializable;
import java.util.List;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import twinspark.codec.AvroDecoder;
import twinspark.codec.BadRecord;
import twinspark.codec.Failure;
import twinspark.codec.JsonDecoder;
import twinspark.codec.ProtobufDecoder;
import twinspark.codec.Registry;
import twinspark.codec.RegistryClient;
import twinspark.codec.RowDecoder;
import twinspark.codec.RowShape;
import twinspark.codec.Schemas;

/**
 * How a topic is decoded, and the columns that result. The names and numbers are those of hidden_columns.py and
 * changes.py. {@code key} is null where keys stay bytes.
 */
record Decoding(
        String topic,
        Part value,
        Part key,
        boolean namesUnread,
        List<String> presummed,
        List<String> summed,
        Stretches stretches)
        implements Serializable {
    static final String DROPPED_BY = "__dropped_by";
    static final String REASON = "__reason";
    static final String WEIGHT = "__weight";
    static final String UNREAD = "__unread";
    static final String KEY = "__key";
    static final String ORIGIN = "__origin";
    static final StructType ORIGIN_TYPE = new StructType()
            .add("partition", DataTypes.IntegerType)
            .add("offset", DataTypes.LongType)
            .add("timestamp", DataTypes.TimestampType)
            .add("key", DataTypes.BinaryType)
            .add("value", DataTypes.BinaryType);
    static final int UNDECODABLE = 0;
    static final int TOMBSTONE = 1;
    static final int OTHER_TYPE = 2;
    static final int KEYLESS_NULL = 4;

    /** The keys or the values. */
    record Part(
            String format,
            String texts,
            String unionBranch,
            AvroDecoder.Namesakes namesakes,
            Registry registry)
            implements Serializable {
        static Part of(CaseInsensitiveStringMap options, String part) {
            String subject = options.get("topic.name") + "-" + part;
            return new Part(
                    options.get(part + ".format"),
                    options.get(part + ".schema"),
                    options.get(part + ".branch"),
                    AvroDecoder.Namesakes.valueOf(options.get(part + ".namesakes")),
                    new Registry(new RegistryClient(options), subject, options.get(part + ".id")));
        }

        Schema schema() {
            Schema schema = Schemas.parseForReading(texts);
            return unionBranch == null ? schema : schema.getTypes().get(Integer.parseInt(unionBranch));
        }

        StructType columns() {
            return RowShape.columns(schema());
        }

        RowDecoder decoder(List<String> columns) {
            RowShape shape = new RowShape(schema(), columns);
            return switch (format) {
                case "avro" -> new AvroDecoder(shape, registry, namesakes);
                case "json" -> new JsonDecoder(shape);
                case "protobuf" -> new ProtobufDecoder(shape, registry);
                default -> (bytes, header) -> new GenericInternalRow(columns.size());
            };
        }
    }

    static Decoding of(CaseInsensitiveStringMap options) {
        return new Decoding(
                options.get("topic.name"),
                Part.of(options, "value"),
                options.containsKey("key.schema") ? Part.of(options, "key") : null,
                options.getBoolean("value.unread", false),
                names(options.get("presum.fields")),
                names(options.get("presum.summed")),
                new Stretches(options.getLong("presum.stretch", 0), options.getLong("presum.stretchesFrom", 0)));
    }

    private static List<String> names(String json) {
        return json == null ? null : Schemas.strings(json);
    }

    StructType columns() {
        try {
            StructType columns = value.columns().add(DROPPED_BY, DataTypes.IntegerType).add(REASON, DataTypes.StringType);
            columns = presummed == null ? columns : columns.add(WEIGHT, DataTypes.LongType);
            columns = namesUnread ? columns.add(UNREAD, DataTypes.StringType) : columns;
            return (key == null ? columns : columns.add(KEY, key.columns())).add(ORIGIN, ORIGIN_TYPE);
        } catch (BadRecord | AvroRuntimeException unusable) {
            throw new Failure("SchemaError", "cannot read topic \"" + topic + "\": " + unusable.getMessage() + ".");
        }
    }
}
