package twinspark.topic;

import java.util.Map;
import java.util.Optional;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.connector.read.streaming.Offset;
import org.apache.spark.sql.connector.read.streaming.ReadLimit;
import org.apache.spark.sql.connector.read.streaming.ReportsSourceMetrics;
import org.apache.spark.sql.connector.read.streaming.SupportsTriggerAvailableNow;
import org.apache.spark.sql.internal.connector.SimpleTableProvider;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import twinspark.codec.Failure;

/** Leaves offsets, fetching and checkpoints to Spark's Kafka source, and decodes what its readers return. */
final class TopicScan implements Scan {
    private static final String KAFKA_SOURCE = "org.apache.spark.sql.kafka010.KafkaSourceProvider";

    private final Scan kafka;
    private final Decoding decoding;
    private final StructType used;
    /** If it is set, a stream reads up to these offsets at once, and never asks for more. */
    private final String fixedEnd;

    TopicScan(CaseInsensitiveStringMap options, StructType used) {
        this.kafka = ((SupportsRead) kafkaSource().getTable(options))
                .newScanBuilder(options)
                .build();
        this.decoding = Decoding.of(options);
        this.used = used;
        this.fixedEnd = options.get("stream.end");
    }

    /** By name, as pyspark does not ship it, and so it is not there to compile against. */
    private static SimpleTableProvider kafkaSource() {
        try {
            Class<?> source =
                    Class.forName(KAFKA_SOURCE, true, Thread.currentThread().getContextClassLoader());
            return (SimpleTableProvider) source.getConstructor().newInstance();
        } catch (ReflectiveOperationException missing) {
            throw new Failure("SetupError", "this SparkSession lacks spark-sql-kafka.\nSee: twinspark submit-args");
        }
    }

    private PartitionReaderFactory decoded(PartitionReaderFactory records, boolean isStream) {
        return new DecodingReader.Factory(records, decoding, used, isStream);
    }

    @Override
    public StructType readSchema() {
        return used;
    }

    @Override
    public String description() {
        return "decoded " + String.join(", ", used.fieldNames());
    }

    @Override
    public CustomMetric[] supportedCustomMetrics() {
        return kafka.supportedCustomMetrics();
    }

    @Override
    public Batch toBatch() {
        Batch batch = kafka.toBatch();
        return new Batch() {
            @Override
            public InputPartition[] planInputPartitions() {
                return batch.planInputPartitions();
            }

            @Override
            public PartitionReaderFactory createReaderFactory() {
                return decoded(batch.createReaderFactory(), false);
            }
        };
    }

    @Override
    public MicroBatchStream toMicroBatchStream(String checkpoint) {
        return new Stream(kafka.toMicroBatchStream(checkpoint));
    }

    private final class Stream implements MicroBatchStream, SupportsTriggerAvailableNow, ReportsSourceMetrics {
        private final MicroBatchStream records;
        private final SupportsTriggerAvailableNow limits;

        Stream(MicroBatchStream records) {
            this.records = records;
            this.limits = (SupportsTriggerAvailableNow) records;
        }

        @Override
        public PartitionReaderFactory createReaderFactory() {
            return decoded(records.createReaderFactory(), true);
        }

        @Override
        public InputPartition[] planInputPartitions(Offset start, Offset end) {
            return records.planInputPartitions(start, end);
        }

        @Override
        public Offset initialOffset() {
            return records.initialOffset();
        }

        @Override
        public Offset latestOffset() {
            return records.latestOffset();
        }

        @Override
        public Offset latestOffset(Offset start, ReadLimit limit) {
            return fixedEnd == null ? limits.latestOffset(start, limit) : deserializeOffset(fixedEnd);
        }

        @Override
        public Offset reportLatestOffset() {
            return fixedEnd == null ? limits.reportLatestOffset() : deserializeOffset(fixedEnd);
        }

        @Override
        public Offset deserializeOffset(String json) {
            return records.deserializeOffset(json);
        }

        @Override
        public ReadLimit getDefaultReadLimit() {
            return limits.getDefaultReadLimit();
        }

        @Override
        public void prepareForTriggerAvailableNow() {
            if (fixedEnd == null) {
                limits.prepareForTriggerAvailableNow();
            }
        }

        @Override
        public Map<String, String> metrics(Optional<Offset> consumed) {
            return fixedEnd == null ? ((ReportsSourceMetrics) records).metrics(consumed) : Map.of();
        }

        @Override
        public void commit(Offset end) {
            records.commit(end);
        }

        @Override
        public void stop() {
            records.stop();
        }

        @Override
        public String toString() {
            return records.toString();
        }
    }
}
