package twinspark.codec;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.avro.Schema;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;

/** Reads a record's fields into the slots of a row, and skips the fields that have no slot. */
final class RecordReader implements ValueReader {
    static final int UNUSED = -1;

    private final ValueReader[] fields;
    private final int[] targets;
    private final Object[] defaults;
    private BadRecord mismatch;

    static RecordReader whole(Schema writer, Schema reader, String path) {
        int width = reader.getFields().size();
        return new RecordReader(writer, reader, IntStream.range(0, width).toArray(), width, path);
    }

    /** {@code slots} gives, for each of the reader's fields, its place in a row of {@code width}, or UNUSED. */
    RecordReader(Schema writer, Schema reader, int[] slots, int width, String path) {
        List<Schema.Field> written = writer.getFields();
        fields = new ValueReader[written.size()];
        targets = new int[written.size()];
        defaults = new Object[width];
        Arrays.fill(targets, UNUSED);
        for (Schema.Field wanted : reader.getFields()) {
            String fieldPath = BadRecord.child(path, wanted.name());
            Schema.Field source = writer.getField(wanted.name());
            for (String alias : wanted.aliases()) {
                source = source == null && reader.getField(alias) == null ? writer.getField(alias) : source;
            }
            if (source != null) {
                fields[source.pos()] = Resolver.resolve(source.schema(), wanted.schema(), fieldPath);
                targets[source.pos()] = slots[wanted.pos()];
            } else if (!wanted.hasDefaultValue()) {
                mismatch = BadRecord.inField(fieldPath, "is not in the record's schema version, and has no default");
            } else if (slots[wanted.pos()] != UNUSED) {
                defaults[slots[wanted.pos()]] = defaultValue(wanted, fieldPath);
            }
        }
        for (Schema.Field field : written) {
            if (fields[field.pos()] == null) {
                fields[field.pos()] =
                        Resolver.resolve(field.schema(), field.schema(), BadRecord.child(path, field.name()));
            }
        }
    }

    private Object defaultValue(Schema.Field field, String path) {
        try {
            AvroInput encoded = new AvroInput().open(AvroEncoder.encodedDefault(field), 0);
            return Resolver.resolve(field.schema(), field.schema(), path).read(encoded);
        } catch (IOException | RuntimeException invalid) {
            mismatch = BadRecord.inField(path, "is not in the record's schema version, and its default is not valid");
            return null;
        }
    }

    @Override
    public GenericInternalRow read(AvroInput in) throws IOException {
        if (mismatch != null) {
            throw mismatch;
        }
        Object[] row = defaults.clone();
        for (int i = 0; i < fields.length; i++) {
            if (targets[i] == UNUSED) {
                fields[i].skip(in);
            } else {
                row[targets[i]] = fields[i].read(in);
            }
        }
        return new GenericInternalRow(row);
    }
}
