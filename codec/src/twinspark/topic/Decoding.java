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
import twinspark.codec.Registry;
import twinspark.codec.RowDecoder;
import twinspark.codec.RowShape;
import twinspark.codec.Schemas;

/** How a topic is decoded, and the columns that result. The names and numbers are those of hidden_columns.py and reader.py. */
record Decoding(
        String topic,
        String format,
        String valueSchema,
        String unionBranch,
        AvroDecoder.Namesakes namesakes,
        String keySchema,
        Registry registry,
        List<String> presummed,
        List<String> summed)
        implements Serializable {
    static final String DROPPED_BY = "__dropped_by";
    static final String REASON = "__reason";
    static final String WEIGHT = "__weight";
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

    static Decoding of(CaseInsensitiveStringMap options) {
        Registry registry =
                new Registry(options.get("registry.url"), options.get("registry.secret"), options.get("registry.ca"));
        return new Decoding(
                options.get("topic.name"),
                options.get("value.format"),
                options.get("value.schema"),
                options.get("value.branch"),
                AvroDecoder.Namesakes.valueOf(options.get("value.namesakes")),
                options.get("key.schema"),
                registry,
                names(options.get("presum.fields")),
                names(options.get("presum.summed")));
    }

    private static List<String> names(String json) {
        return json == null ? null : Schemas.strings(json);
    }

    StructType columns() {
        try {
            StructType columns =
                    RowShape.columns(value()).add(DROPPED_BY, DataTypes.IntegerType).add(REASON, DataTypes.StringType);
            columns = presummed == null ? columns : columns.add(WEIGHT, DataTypes.LongType);
            return keySchema == null ? columns : columns.add(KEY, RowShape.columns(Schemas.parseList(keySchema)));
        } catch (BadRecord | AvroRuntimeException unusable) {
            throw new Failure("SchemaError", "cannot read topic \"" + topic + "\": " + unusable.getMessage() + ".");
        }
    }

    private Schema value() {
        Schema schema = Schemas.parseList(valueSchema);
        return unionBranch == null ? schema : schema.getTypes().get(Integer.parseInt(unionBranch));
    }

    RowDecoder valueDecoder(List<String> columns) {
        RowShape shape = new RowShape(value(), columns);
        return switch (format) {
            case "avro" -> new AvroDecoder(shape, registry, namesakes);
            case "json" -> new JsonDecoder(shape);
            default -> (bytes, header) -> new GenericInternalRow(columns.size());
        };
    }

    /** Null unless keys are Avro. */
    RowDecoder keyDecoder() {
        if (keySchema == null) {
            return null;
        }
        Schema schema = Schemas.parseList(keySchema);
        RowShape shape = new RowShape(schema, List.of(RowShape.columns(schema).fieldNames()));
        return new AvroDecoder(shape, registry, AvroDecoder.Namesakes.READ);
    }
}
