package twinspark.topic;

import java.io.IOException;
import java.util.List;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import twinspark.codec.BadRecord;
import twinspark.codec.RowDecoder;

/** Gives one row for every Kafka record. A record that cannot be decoded becomes a row with a fate and a reason. */
final class DecodingReader implements PartitionReader<InternalRow> {
    // The columns of Spark's Kafka source.
    private static final int KEY = 0;
    private static final int VALUE = 1;
    private static final int PARTITION = 3;
    private static final int OFFSET = 4;
    private static final int TIMESTAMP = 5;
    private static final int HEADERS = 7;
    private static final String UNUSED = "__unused";
    private static final UTF8String KEY_SCHEMA_HEADER = UTF8String.fromString("__key_schema_id");
    private static final UTF8String VALUE_SCHEMA_HEADER = UTF8String.fromString("__value_schema_id");

    record Factory(PartitionReaderFactory records, Decoding decoding, StructType columns)
            implements PartitionReaderFactory {
        @Override
        public PartitionReader<InternalRow> createReader(InputPartition partition) {
            List<String> names = List.of(columns.fieldNames());
            if (decoding.combined() == null) {
                return new DecodingReader(records.createReader(partition), decoding, names);
            }
            // A stream is not pruned, and any further column would keep its rows from being merged.
            List<String> kept = names.stream()
                    .map(name ->
                            name.equals(Decoding.FATE) || decoding.combined().contains(name) ? name : UNUSED)
                    .toList();
            return new CombiningReader(
                    new DecodingReader(records.createReader(partition), decoding, kept), columns, decoding.summed());
        }
    }

    private final PartitionReader<InternalRow> records;
    private final RowDecoder values;
    private final RowDecoder keys;
    private final int width;
    // Each is -1 where the query does not use the column.
    private final int fateSlot;
    private final int reasonSlot;
    private final int keySlot;
    private final int originSlot;
    private int lastSize;

    private DecodingReader(PartitionReader<InternalRow> records, Decoding decoding, List<String> columns) {
        this.records = records;
        values = decoding.valueDecoder(columns);
        keys = decoding.keyDecoder();
        width = columns.size();
        fateSlot = columns.indexOf(Decoding.FATE);
        reasonSlot = columns.indexOf(Decoding.REASON);
        keySlot = columns.indexOf(Decoding.KEY);
        originSlot = columns.indexOf(Decoding.ORIGIN);
    }

    @Override
    public boolean next() throws IOException {
        return records.next();
    }

    @Override
    public GenericInternalRow get() {
        InternalRow record = records.get();
        byte[] value = bytes(record, VALUE);
        lastSize = value == null ? 0 : value.length;
        GenericInternalRow row;
        try {
            row = value == null
                    ? dropped(Decoding.TOMBSTONE)
                    : values.decode(value, header(record, VALUE_SCHEMA_HEADER));
            if (keys != null && value != null && !record.isNullAt(KEY)) {
                set(row, keySlot, decodeKey(record));
            }
        } catch (BadRecord bad) {
            row = dropped(bad.isOtherType ? Decoding.OTHER_TYPE : Decoding.UNDECODABLE);
            set(row, reasonSlot, UTF8String.fromString(bad.getMessage()));
        }
        if (originSlot >= 0) {
            row.update(originSlot, new GenericInternalRow(new Object[] {
                record.getInt(PARTITION), record.getLong(OFFSET), record.getLong(TIMESTAMP), bytes(record, KEY), value
            }));
        }
        return row;
    }

    int lastSize() {
        return lastSize;
    }

    private InternalRow decodeKey(InternalRow record) {
        try {
            return keys.decode(record.getBinary(KEY), header(record, KEY_SCHEMA_HEADER));
        } catch (BadRecord bad) {
            throw new BadRecord("its key: " + bad.getMessage());
        }
    }

    private GenericInternalRow dropped(int fate) {
        GenericInternalRow row = new GenericInternalRow(width);
        set(row, fateSlot, fate);
        return row;
    }

    static void set(GenericInternalRow row, int slot, Object value) {
        if (slot >= 0) {
            row.update(slot, value);
        }
    }

    private static byte[] bytes(InternalRow row, int column) {
        return row.isNullAt(column) ? null : row.getBinary(column);
    }

    private static byte[] header(InternalRow record, UTF8String name) {
        if (record.isNullAt(HEADERS)) {
            return null;
        }
        ArrayData headers = record.getArray(HEADERS);
        for (int i = headers.numElements() - 1; i >= 0; i--) {
            InternalRow header = headers.getStruct(i, 2);
            if (name.equals(header.getUTF8String(0))) {
                return bytes(header, 1);
            }
        }
        return null;
    }

    @Override
    public CustomTaskMetric[] currentMetricsValues() {
        return records.currentMetricsValues();
    }

    @Override
    public void close() throws IOException {
        records.close();
    }
}
