import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.table.api.TableEnvironment;

/** The sum by currency in Flink SQL, on a cluster that stays up, once for each line of input. Arguments: TOPIC KAFKA REGISTRY */
public class FlinkSum {
    public static void main(String[] args) throws Exception {
        Configuration server = Configuration.fromMap(Map.of(
                "rest.bind-address",
                "127.0.0.1",
                "rest.address",
                "127.0.0.1",
                "rest.bind-port",
                "0",
                "jobmanager.bind-host",
                "127.0.0.1",
                "taskmanager.bind-host",
                "127.0.0.1",
                "taskmanager.host",
                "127.0.0.1",
                "taskmanager.memory.managed.size",
                "512m"));
        var layout =
                new MiniClusterConfiguration.Builder().setConfiguration(server).setNumSlotsPerTaskManager(2);
        try (MiniCluster cluster = new MiniCluster(layout.build())) {
            cluster.start();
            TableEnvironment tables = TableEnvironment.create(Configuration.fromMap(Map.of(
                    "execution.runtime-mode",
                    "BATCH",
                    "parallelism.default",
                    "2",
                    "pipeline.object-reuse",
                    "true",
                    "execution.batch.adaptive.auto-parallelism.default-source-parallelism",
                    "2",
                    "execution.target",
                    "remote",
                    "rest.address",
                    "127.0.0.1",
                    "rest.port",
                    String.valueOf(cluster.getRestAddress().get().getPort()))));
            tables.executeSql(
                    """
                    CREATE TABLE payments (amount DECIMAL(38, 18) NOT NULL, currency STRING NOT NULL) WITH (
                      'connector' = 'kafka', 'topic' = '%s', 'properties.bootstrap.servers' = '%s',
                      'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
                      'properties.isolation.level' = 'read_committed', 'properties.max.poll.records' = '20000',
                      'properties.max.partition.fetch.bytes' = '8388608', 'properties.receive.buffer.bytes' = '-1',
                      'properties.fetch.max.wait.ms' = '10',
                      'format' = 'avro-confluent', 'avro-confluent.url' = '%s')"""
                            .formatted(args[0], args[1], args[2]));
            BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
            while (requests.readLine() != null) {
                long started = System.nanoTime();
                StringJoiner totals = new StringJoiner(", ", "{", "}");
                try (var rows = tables.executeSql("SELECT currency, SUM(amount) FROM payments GROUP BY currency")
                        .collect()) {
                    rows.forEachRemaining(
                            row -> totals.add("\"" + row.getField(0) + "\": \"" + row.getField(1) + "\""));
                }
                System.out.println(
                        "{\"seconds\": " + (System.nanoTime() - started) / 1e9 + ", \"totals\": " + totals + "}");
            }
        }
    }
}
