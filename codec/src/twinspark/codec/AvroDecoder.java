package twinspark.codec;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;

/** Decodes Confluent-framed Avro, each record by its own writer's schema. */
public final class AvroDecoder implements RowDecoder {
    static final int PREFIX_BYTES = 5;
    private static final int GUID_HEADER_BYTES = 17;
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
    private final Map<String, ValueReader> readers = new HashMap<>();
    private int lastId;
    private ValueReader lastReader;

    public AvroDecoder(RowShape shape, Registry registry, Namesakes namesakes) {
        this.namesakes = namesakes;
        this.shape = shape;
        this.registry = registry;
    }

    @Override
    public GenericInternalRow decode(byte[] bytes, byte[] schemaHeader) {
        ValueReader reader = schemaHeader == null ? readerForPrefix(bytes) : readerForHeader(schemaHeader);
        try {
            Object row = reader.read(input.open(bytes, schemaHeader == null ? PREFIX_BYTES : 0));
            if (input.remaining() != 0) {
                throw new BadRecord(input.remaining() + " bytes follow the end of the record");
            }
            return (GenericInternalRow) row;
        } catch (IOException | IndexOutOfBoundsException | AvroRuntimeException malformed) {
            throw new BadRecord("the bytes end early, or do not follow the record's schema");
        }
    }

    private ValueReader readerForPrefix(byte[] bytes) {
        if (bytes.length < PREFIX_BYTES || bytes[0] != 0) {
            String what = bytes.length == 0
                    ? "is empty"
                    : bytes[0] == '{'
                            ? "looks like JSON"
                            : bytes[0] == 0 ? "is shorter than the 5-byte prefix" : "does not begin with the byte 00";
            throw new BadRecord("not registry Avro: it " + what);
        }
        int id = ByteBuffer.wrap(bytes).getInt(1);
        if (id != lastId || lastReader == null) {
            lastReader = id < 0 ? unknown("id " + id) : reader("schemas/ids/" + id, "id " + id);
            lastId = id;
        }
        return lastReader;
    }

    private ValueReader readerForHeader(byte[] header) {
        if (header.length == PREFIX_BYTES && header[0] == 0) {
            return readerForPrefix(header);
        }
        if (header.length != GUID_HEADER_BYTES || header[0] != 1) {
            throw new BadRecord("its schema id header holds neither an id nor a GUID");
        }
        UUID guid = new UUID(
                ByteBuffer.wrap(header).getLong(1), ByteBuffer.wrap(header).getLong(1 + Long.BYTES));
        return reader("schemas/guids/" + guid, "GUID " + guid + " of its schema id header");
    }

    private ValueReader reader(String path, String name) {
        if (readers.size() >= MAX_CACHED_READERS) {
            readers.clear();
        }
        return readers.computeIfAbsent(path, absent -> {
            try {
                Schema writer = registry.schema(path);
                if (writer == null) {
                    return unknown(name);
                }
                Schemas.sparkType(writer); // refuses recursion, on which resolving would never end
                return rootReader(writer);
            } catch (BadRecord unusable) {
                return ValueReader.rejecting(new BadRecord("schema " + name + ": " + unusable.getMessage()));
            }
        });
    }

    private static ValueReader unknown(String name) {
        return ValueReader.rejecting(new BadRecord("the registry does not know the schema " + name));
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
