package twinspark.codec;

import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;

/** Decodes Confluent-framed Avro, each record by its own writer's schema. */
public final class AvroDecoder implements RowDecoder {
    private static final int MAX_CACHED_READERS = 10_000;

    /** What becomes of a record whose type has the reader's name in another namespace. */
    public enum Namesakes {
        READ,
        REJECTED,
        OTHER_TYPE
    }

    private final Namesakes namesakes;
    private final RowShape shape;
    private final Registry registry;
    private final AvroInput input = new AvroInput();
    // Unknown ids are remembered only here, for one task, as they may be registered later.
    private final Map<SchemaId, ValueReader> readers = new HashMap<>();
    private int lastId;
    private ValueReader lastReader;

    public AvroDecoder(RowShape shape, Registry registry, Namesakes namesakes) {
        this.namesakes = namesakes;
        this.shape = shape;
        this.registry = registry;
    }

    @Override
    public GenericInternalRow decode(byte[] bytes, byte[] schemaHeader) {
        ValueReader reader = schemaHeader == null ? readerForPrefix(bytes) : reader(SchemaId.inHeader(schemaHeader));
        try {
            Object row = reader.read(input.open(bytes, schemaHeader == null ? SchemaId.PREFIX_BYTES : 0));
            if (input.remaining() != 0) {
                throw new BadRecord(input.remaining() + " bytes follow the end of the record");
            }
            return (GenericInternalRow) row;
        } catch (IOException | IndexOutOfBoundsException | AvroRuntimeException malformed) {
            throw new BadRecord("the bytes end early, or do not follow the record's schema");
        }
    }

    private ValueReader readerForPrefix(byte[] bytes) {
        int id = SchemaId.inPrefix(bytes, "Avro");
        if (id != lastId || lastReader == null) {
            lastReader = reader(SchemaId.of(id));
            lastId = id;
        }
        return lastReader;
    }

    private ValueReader reader(SchemaId id) {
        if (readers.size() >= MAX_CACHED_READERS) {
            readers.clear();
        }
        return readers.computeIfAbsent(id, absent -> {
            try {
                Schema writer = id.path() == null ? null : registry.avro(id.path());
                if (writer == null) {
                    return ValueReader.rejecting(id.unknown());
                }
                Schemas.sparkType(writer); // refuses recursion, on which resolving would never end
                return rootReader(writer);
            } catch (BadRecord unusable) {
                return ValueReader.rejecting(new BadRecord("schema " + id.name() + ": " + unusable.getMessage()));
            }
        });
    }

    private ValueReader rootReader(Schema writer) {
        if (!shape.isRecord()) {
            ValueReader value = Resolver.resolve(writer, shape.schema, "");
            return in -> shape.rowOf(value.read(in));
        }
        if (writer.isUnion()) {
            List<ValueReader> branches =
                    writer.getTypes().stream().map(this::rootReader).toList();
            return in -> branches.get(in.index(branches.size(), "")).read(in);
        }
        boolean otherName = writer.getType() != Schema.Type.RECORD || !Resolver.sameName(writer, shape.schema);
        boolean otherNamespace = !writer.getFullName().equals(shape.schema.getFullName())
                && !shape.schema.getAliases().contains(writer.getFullName());
        if (otherName || (otherNamespace && namesakes != Namesakes.READ)) {
            String reason =
                    "its type is " + writer.getFullName() + ", and the topic is read as " + shape.schema.getFullName();
            return ValueReader.rejecting(new BadRecord(reason, otherName || namesakes == Namesakes.OTHER_TYPE));
        }
        return new RecordReader(writer, shape.schema, shape.slots, shape.width, "");
    }
}
