package twinspark.topic;

import java.io.IOException;
import java.util.List;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import twinspark.codec.BadRecord;
import twinspark.codec.RowDecoder;

/** Gives one row for every Kafka record. A record that cannot be decoded becomes a marked row, with a reason. */
final class DecodingReader implements PartitionReader<InternalRow> {
    private static final String UNUSED = "__unused";
    private static final List<String> COUNTED = List.of(Decoding.DROPPED_BY, Decoding.UNREAD);
    private static final String KEY_SCHEMA_HEADER = "__key_schema_id";
    private static final String VALUE_SCHEMA_HEADER = "__value_schema_id";
    // After more, a stream's next micro-batch can afford a new connection better than the heap can the old one.
    private static final long MAX_BYTES_OF_KEPT_CONSUMER = 1 << 20;
    private static final int RECORD_OVERHEAD_BYTES = 100;

    record Factory(PartitionReaderFactory records, Decoding decoding, StructType columns, boolean isStream)
            implements PartitionReaderFactory {
        @Override
        public PartitionReader<InternalRow> createReader(InputPartition partition) {
            List<String> names = List.of(columns.fieldNames());
            if (decoding.presummed() == null) {
                return new DecodingReader(records.createReader(partition), decoding, names, isStream);
            }
            // A stream is not pruned, and any further column would keep its rows from being merged.
            List<String> kept = names.stream()
                    .map(name -> COUNTED.contains(name) || decoding.presummed().contains(name) ? name : UNUSED)
                    .toList();
            DecodingReader single = new DecodingReader(records.createReader(partition), decoding, kept, isStream);
            return new PresummingReader(single, columns, decoding.summed(), decoding.stretches());
        }
    }

    private final PartitionReader<InternalRow> kafka;
    private final KafkaRecords record;
    private final RowDecoder values;
    private final RowDecoder keys;
    private final int width;
    // Each is -1 where the query does not use the column.
    private final int droppedBySlot;
    private final int reasonSlot;
    private final int unreadSlot;
    private final int keySlot;
    private final int originSlot;
    private final boolean isStream;
    private int lastSize;
    private long bytesRead;

    private DecodingReader(
            PartitionReader<InternalRow> kafka, Decoding decoding, List<String> columns, boolean isStream) {
        this.kafka = kafka;
        this.isStream = isStream;
        record = new KafkaRecords(kafka);
        values = decoding.value().decoder(columns);
        keys = decoding.key() == null
                ? null
                : decoding.key().decoder(List.of(decoding.key().columns().fieldNames()));
        width = columns.size();
        droppedBySlot = columns.indexOf(Decoding.DROPPED_BY);
        reasonSlot = columns.indexOf(Decoding.REASON);
        unreadSlot = columns.indexOf(Decoding.UNREAD);
        keySlot = columns.indexOf(Decoding.KEY);
        originSlot = columns.indexOf(Decoding.ORIGIN);
    }

    @Override
    public boolean next() throws IOException {
        return record.next();
    }

    @Override
    public GenericInternalRow get() {
        byte[] value = record.value();
        lastSize = value == null ? 0 : value.length;
        bytesRead += lastSize + RECORD_OVERHEAD_BYTES;
        GenericInternalRow row;
        InternalRow key = null;
        try {
            key = keys == null || record.key() == null ? null : decodeKey();
            row = value == null
                    ? dropped(record.key() == null ? Decoding.KEYLESS_NULL : Decoding.TOMBSTONE)
                    : values.decode(value, record.header(VALUE_SCHEMA_HEADER));
            if (unreadSlot >= 0 && value != null) {
                row.update(unreadSlot, UTF8String.fromString(values.unreadField()));
            }
        } catch (BadRecord bad) {
            row = dropped(bad.isOtherType ? Decoding.OTHER_TYPE : Decoding.UNDECODABLE);
            set(row, reasonSlot, UTF8String.fromString(bad.getMessage()));
        }
        set(row, keySlot, key);
        if (originSlot >= 0) {
            row.update(originSlot, new GenericInternalRow(new Object[] {
                record.partition(), record.offset(), record.timestampMicros(), record.key(), value
            }));
        }
        return row;
    }

    KafkaRecords lastRecord() {
        return record;
    }

    int lastSize() {
        return lastSize;
    }

    private InternalRow decodeKey() {
        try {
            InternalRow key = keys.decode(record.key(), record.header(KEY_SCHEMA_HEADER));
            String field = keys.unreadField();
            if (field != null) { // keys that differ only there would count as one
                throw new BadRecord("it has the field \"" + field + "\", which the schema or sample lacks");
            }
            return key;
        } catch (BadRecord bad) {
            throw new BadRecord("its key: " + bad.getMessage());
        }
    }

    private GenericInternalRow dropped(int outcome) {
        GenericInternalRow row = new GenericInternalRow(width);
        set(row, droppedBySlot, outcome);
        return row;
    }

    static void set(GenericInternalRow row, int slot, Object value) {
        if (slot >= 0) {
            row.update(slot, value);
        }
    }

    @Override
    public CustomTaskMetric[] currentMetricsValues() {
        return kafka.currentMetricsValues();
    }

    @Override
    public void close() throws IOException {
        if (isStream && bytesRead <= MAX_BYTES_OF_KEPT_CONSUMER) {
            kafka.close();
        } else {
            PooledConsumer.closeAndFree(kafka);
        }
    }
}
