package twinspark.trace;

import org.apache.spark.TaskContext;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Encoder;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF0;
import org.apache.spark.sql.expressions.Aggregator;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;
import org.roaringbitmap.longlong.Roaring64NavigableMap;

/**
 * Numbers rows, and counts the distinct numbers exactly. Spark's own functions will not do: a stream may not use
 * monotonically_increasing_id, and observe takes no count(DISTINCT).
 */
final class RowIds {
    private static final String COUNT_DISTINCT = "twinspark_count_ids";
    private static final int BITS_FOR_A_PARTITION = 36;

    private RowIds() {}

    static Column next() {
        return functions.udf(new Next(), DataTypes.LongType).asNondeterministic().apply();
    }

    /** Also registers the function, for the counters that Python adds after it. */
    static Column countDistinct(SparkSession spark, Column id) {
        if (!spark.catalog().functionExists(COUNT_DISTINCT)) {
            spark.udf().register(COUNT_DISTINCT, functions.udaf(new CountDistinct(), Encoders.LONG()));
        }
        return functions.call_udf(COUNT_DISTINCT, id);
    }

    /** Each task has a copy of its own. */
    private static final class Next implements UDF0<Long> {
        private static final long serialVersionUID = 1L;
        private transient long given;

        @Override
        public Long call() {
            return ((long) TaskContext.getPartitionId() << BITS_FOR_A_PARTITION) + given++;
        }
    }

    /** The numbers are consecutive, so their bitmap is small. */
    private static final class CountDistinct extends Aggregator<Long, Roaring64NavigableMap, Long> {
        private static final long serialVersionUID = 1L;

        @Override
        public Roaring64NavigableMap zero() {
            return new Roaring64NavigableMap();
        }

        @Override
        public Roaring64NavigableMap reduce(Roaring64NavigableMap seen, Long id) {
            if (id != null) {
                seen.addLong(id);
            }
            return seen;
        }

        @Override
        public Roaring64NavigableMap merge(Roaring64NavigableMap seen, Roaring64NavigableMap more) {
            seen.or(more);
            return seen;
        }

        @Override
        public Long finish(Roaring64NavigableMap seen) {
            return seen.getLongCardinality();
        }

        @Override
        public Encoder<Roaring64NavigableMap> bufferEncoder() {
            return Encoders.javaSerialization(Roaring64NavigableMap.class);
        }

        @Override
        public Encoder<Long> outputEncoder() {
            return Encoders.LONG();
        }
    }
}
