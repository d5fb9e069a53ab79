package twinspark.topic;

import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.StructType;

/**
 * Merges the records that differ only in the decimals to be summed, into one row with their sums and their number.
 *
 * <p>Spark converts a wide decimal to bytes and back at each operator, which costs more than fetching the record.
 */
final class PresummingReader implements PartitionReader<InternalRow> {
    private static final int MAX_GROUPS = 10_000;
    private static final long MAX_HELD_BYTES = 16 << 20;
    private static final long MICROS_IN_A_DAY = 86_400_000_000L;

    private final DecodingReader records;
    private final int[] summed;
    private final int[] bits; // so many surely fit each column, and they are cheaper to count than digits
    private final int weightSlot;
    private final Stretches stretches;
    private final int originSlot; // -1 unless rows keep the place of their stretch
    private InternalRow origin;
    private long stretch;
    private long day;
    private final Map<Key, Group> groups = new HashMap<>();
    private final Queue<InternalRow> ready = new ArrayDeque<>();
    private long heldBytes;
    private boolean hasEnded;
    private InternalRow current;

    private record Key(Object[] values) {
        @Override
        public boolean equals(Object other) {
            return other instanceof Key key && Arrays.equals(values, key.values);
        }

        @Override
        public int hashCode() {
            return Arrays.hashCode(values);
        }
    }

    private final class Group {
        final Object[] values;
        BigDecimal[] sums;
        long weight = 1;

        Group(Object[] values, BigDecimal[] sums) {
            this.values = values;
            this.sums = sums;
        }

        /** Changes nothing, and returns false, if a sum might outgrow its column's type. */
        boolean add(BigDecimal[] amounts) {
            BigDecimal[] totals = new BigDecimal[sums.length];
            for (int i = 0; i < sums.length; i++) {
                if (sums[i] != null && (totals[i] = sums[i].add(amounts[i])).unscaledValue().bitLength() > bits[i]) {
                    return false;
                }
            }
            sums = totals;
            weight++;
            return true;
        }

        InternalRow row() {
            GenericInternalRow row = new GenericInternalRow(values.clone());
            for (int i = 0; i < sums.length; i++) {
                row.update(summed[i], sums[i] == null ? null : Decimal.apply(sums[i]));
            }
            DecodingReader.set(row, weightSlot, weight);
            DecodingReader.set(row, originSlot, origin);
            return row;
        }
    }

    PresummingReader(DecodingReader records, StructType columns, List<String> summedNames, Stretches stretches) {
        this.records = records;
        this.stretches = stretches;
        List<String> names = List.of(columns.fieldNames());
        summed = summedNames.stream()
                .mapToInt(names::indexOf)
                .filter(slot -> slot >= 0 && columns.fields()[slot].dataType() instanceof DecimalType)
                .toArray();
        bits = Arrays.stream(summed)
                .map(slot -> ((DecimalType) columns.fields()[slot].dataType()).precision())
                .map(digits -> BigInteger.TEN.pow(digits).bitLength() - 1)
                .toArray();
        weightSlot = names.indexOf(Decoding.WEIGHT);
        originSlot = stretches.length() > 0 ? names.indexOf(Decoding.ORIGIN) : -1;
    }

    @Override
    public boolean next() throws IOException {
        while (ready.isEmpty() && !hasEnded) {
            hasEnded = !records.next();
            if (!hasEnded) {
                if (originSlot >= 0) {
                    enterStretchOf(records.lastRecord());
                }
                add(records.get().values());
            }
            if (hasEnded || groups.size() >= MAX_GROUPS || heldBytes >= MAX_HELD_BYTES) {
                flush();
            }
        }
        current = ready.poll();
        return current != null;
    }

    private void flush() {
        groups.values().forEach(group -> ready.add(group.row()));
        groups.clear();
        heldBytes = 0;
    }

    private void enterStretchOf(KafkaRecords record) {
        long ownStretch = stretches.startOf((Long) record.offset());
        long ownDay = Math.floorDiv((Long) record.timestampMicros(), MICROS_IN_A_DAY);
        if (origin == null || ownStretch != stretch || ownDay != day) {
            flush();
            stretch = ownStretch;
            day = ownDay;
            origin = new GenericInternalRow(
                    new Object[] {record.partition(), stretch, record.timestampMicros(), null, null});
        }
    }

    private void add(Object[] values) {
        BigDecimal[] amounts = new BigDecimal[summed.length];
        for (int i = 0; i < summed.length; i++) {
            // Only whether it is null stays in the key, since a step may check for that.
            if (values[summed[i]] instanceof Decimal amount) {
                amounts[i] = amount.toJavaBigDecimal();
                values[summed[i]] = Boolean.TRUE;
            }
        }
        Key key = new Key(values);
        Group group = groups.get(key);
        if (group == null || !group.add(amounts)) {
            if (group != null) {
                ready.add(group.row());
            }
            groups.put(key, new Group(values, amounts));
            heldBytes += records.lastSize(); // decoded text points into its record
        }
    }

    @Override
    public InternalRow get() {
        return current;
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
